import json

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import RunnableLambda

from tests.support.spaces import constrained_space, drain, point, scored
from tunarag import (
    Candidate,
    Categorical,
    ChatModelSearchProvider,
    IntegerRange,
    LLMSearch,
    Price,
    SearchSpace,
    SearchSpaceError,
    Secret,
)
from tunarag.contracts import SearchExhausted
from tunarag.metering import Meter

SPACE = SearchSpace({"k": IntegerRange(1, 4)})


class Scripted:
    def __init__(self, *replies):
        self.replies = list(replies)
        self.requests = []

    async def suggest(self, request):
        self.requests.append(request)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, Exception):
            raise reply
        return reply(request) if callable(reply) else reply


def lowest_free(request):
    known = [*request.pending, *(item.candidate for item in request.observations)]
    return {"k": min({1, 2, 3, 4} - {candidate.parameters["k"] for candidate in known})}


async def test_a_deterministic_provider_is_told_what_is_pending_and_is_asked_once_for_each():
    provider = Scripted(lowest_free)
    search = LLMSearch(SPACE, provider, fallback=False)
    assert [point(await search.suggest()) for _ in range(4)] == [(1,), (2,), (3,), (4,)]
    with pytest.raises(SearchExhausted):
        await search.suggest()
    assert [len(request.pending) for request in provider.requests] == [0, 1, 2, 3]


async def test_results_and_failures_leave_pending_and_become_observations():
    provider = Scripted(lowest_free)
    search = LLMSearch(SPACE, provider)
    good, bad = await search.suggest(), await search.suggest()
    await search.observe(good, scored(0.7), [])
    search.discard(bad)
    await search.suggest()
    request = provider.requests[-1]
    seen = [([metric.name for metric in item.metrics], item.score) for item in request.observations]
    assert (request.pending, seen) == ((), [(["quality"], 0.7), ([], None)])


async def test_replay_restores_history_and_numbering():
    provider = Scripted(lowest_free)
    search = LLMSearch(SPACE, provider)
    await search.replay(Candidate({"k": 1}), [], [])
    await search.observe(Candidate({"k": 1}), scored(0.2), [])
    assert point(await search.suggest()) == (2,)
    assert provider.requests[0].suggestion_number == 1
    assert [item.score for item in provider.requests[0].observations] == [0.2]


async def test_a_provider_that_repeats_itself_gets_bounded_attempts():
    provider = Scripted({"k": 1})
    assert len(await drain(LLMSearch(SPACE, provider))) == 4
    assert len(provider.requests) == 1 + 3 * 3
    assert len(await drain(LLMSearch(SPACE, Scripted({"k": 1}), fallback=False))) == 1


async def test_the_provider_learns_the_rules_and_why_it_was_refused():
    provider = Scripted({"low": 3, "high": 2, "style": "a"}, [1], {"low": 2, "high": 3, "style": "a"})
    assert point(await LLMSearch(constrained_space(), provider).suggest()) == (2, 3, "a")
    request = provider.requests[-1]
    assert request.attempt_number == 2
    assert request.constraints[0] == "params.low < params.high"
    assert "breaks constraint 1" in request.rejections[0]


async def test_a_providers_error_is_reported_without_its_message(caplog):
    provider = Scripted(ConnectionError("MARKER"))
    await LLMSearch(SPACE, provider).suggest()
    with pytest.raises(SearchSpaceError) as refusal:
        await LLMSearch(SPACE, provider, fallback=False, max_suggestion_attempts=2).suggest()
    assert refusal.value.details == {"causes": ["ConnectionError"] * 2, "attempts": 2}
    assert "ConnectionError" in caplog.text
    assert "MARKER" not in f"{caplog.text} {refusal.value.as_dict()} {provider.requests}"


async def test_secret_choices_can_be_picked_but_never_seen():
    space = SearchSpace(
        {
            "login": Categorical((Secret("hunter1"), Secret("hunter2"))),
            "api_key": Categorical(("hunter3", "hunter4")),
            "client": Categorical(({"password": "hunter5"}, {"password": "hunter6"})),
        }
    )
    provider = Scripted(lambda request: {name: d["values"][1] for name, d in request.search_space.items()})
    found = await drain(LLMSearch(space, provider), limit=3)
    assert point(found[0]) == (Secret("hunter2"), "hunter4", {"password": "hunter6"})
    assert "hunter" not in repr(provider.requests)


def recording(reply, briefs):
    def answer(messages):
        briefs.append(json.loads(messages[-1][1]))
        return AIMessage(reply)

    return RunnableLambda(answer)


@pytest.mark.parametrize(
    "reply",
    [
        '{"k": 3}',
        'Try this:\n```json\n{"k": 3}\n```\nGood luck {really}.',
        '<think>Was {"k": 1} tried?</think>{"k": 3}',
        [{"type": "reasoning", "reasoning": '{"k": 1}'}, {"type": "text", "text": '{"k": 3}'}],
    ],
)
async def test_a_chat_models_reply_is_read_and_its_cost_is_metered(reply):
    message = AIMessage(
        reply,
        usage_metadata={"input_tokens": 100, "output_tokens": 10, "total_tokens": 110},
        response_metadata={"model_name": "tuner"},
    )
    provider = ChatModelSearchProvider(GenericFakeChatModel(messages=iter([AIMessage("No idea."), message])))
    search = LLMSearch(SPACE, provider, fallback=False, max_suggestion_attempts=1)
    with pytest.raises(SearchSpaceError):
        await search.suggest()
    with Meter("search", {"tuner": Price(2, 8)}) as meter:
        assert point(await search.suggest()) == (3,)
    assert meter.spend().cost == pytest.approx(0.00028)


async def test_a_chat_model_picks_prompts_and_objects_by_short_names():
    prompts = ("Be brief. " * 20, PromptTemplate.from_template("Cite sources: {question}"), "plain")
    briefs = []
    provider = ChatModelSearchProvider(recording('{"prompt": "<option 2>"}', briefs))
    found = await drain(LLMSearch(SearchSpace({"prompt": Categorical(prompts)}), provider), limit=2)
    assert found[0].parameters["prompt"] is prompts[1]
    described = briefs[-1]["parameters"]["prompt"]
    assert described["values"] == ["<option 1>", "<option 2>", "plain"]
    assert "Cite sources" in described["meanings"]["<option 2>"]
    assert briefs[-1]["tried"][0]["configuration"] == {"prompt": "<option 2>"}


async def test_a_long_history_is_cut_to_the_best_and_the_latest():
    briefs = []
    provider = ChatModelSearchProvider(recording('{"k": 99}', briefs), max_history=4)
    search = LLMSearch(SearchSpace({"k": IntegerRange(0, 99)}), provider)
    for k in range(20):
        await search.replay(Candidate({"k": k}), scored(-abs(k - 5.2)), [])
    await search.suggest()
    assert [item["configuration"]["k"] for item in briefs[0]["tried"]] == [5, 6, 18, 19]
