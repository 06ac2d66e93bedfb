import asyncio
import json

import pytest

from tests.support.models import PRICES, FakeChatModel
from tunarag import (
    ChatModelQAProvider,
    DatasetError,
    RetryPolicy,
    SourceDocument,
    SourceSpan,
    SyntheticDatasetBuilder,
    SyntheticGenerationResponse,
    SyntheticQA,
    UsageRecord,
)
from tunarag.metering import Meter

DOCUMENTS = [SourceDocument(name, f"{name} opens at nine.\nIt shuts at five.", {"n": 1}) for name in "dabcef"]
NO_WAIT = RetryPolicy(base_delay_seconds=0)


class Provider:
    def __init__(self, failing=None, respond=None):
        self.failing, self.respond = failing, respond
        self.asked, self.running, self.peak = [], 0, 0

    async def generate(self, request):
        self.asked.append(request.document.id)
        self.running += 1
        self.peak = max(self.peak, self.running)
        await asyncio.sleep(0)
        self.running -= 1
        if request.document.id == self.failing:
            raise RuntimeError("PRIVATE")
        items = [SyntheticQA("When?", "nine", [SourceSpan(2, 7)], 0.5)] * request.count
        return self.respond or SyntheticGenerationResponse(items, [UsageRecord("writer", output_tokens=4)])

    def fingerprint(self):
        return {"model": "m", "api_key": "PRIVATE"}


async def test_examples_carry_their_provenance_and_repeat_at_any_concurrency():
    provider = Provider()
    result = await SyntheticDatasetBuilder(provider, concurrency=2).generate(DOCUMENTS)
    first = result.dataset.examples[0]
    assert (len(result.dataset), len(result.usage), provider.peak) == (18, 6, 2)
    assert (first.reference_contexts, first.relevant_document_ids, first.synthetic) == (
        ("opens",),
        ("d",),
        True,
    )
    assert first.metadata["seed"] == 9358631904572960629
    assert first.metadata["review_status"] == "unreviewed"
    assert "PRIVATE" not in json.dumps(first.metadata)
    assert await SyntheticDatasetBuilder(Provider(), concurrency=5).generate(DOCUMENTS) == result


async def test_a_failure_hides_its_message_and_a_second_try_repays_nothing():
    provider = Provider(failing="b")
    builder = SyntheticDatasetBuilder(provider, concurrency=2)
    with pytest.raises(DatasetError) as caught:
        await builder.generate(DOCUMENTS)
    assert caught.value.details == {"document_id": "b", "cause": "RuntimeError"}
    assert "PRIVATE" not in str(caught.value)
    provider.failing = None
    assert len((await builder.generate(DOCUMENTS)).usage) == 6
    assert sorted(provider.asked) == list("abbcdef")


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ("text", "invalid response"),
        (SyntheticGenerationResponse([SyntheticQA("q", "a")], ["usage"]), "invalid response"),
        (SyntheticGenerationResponse([]), "item count"),
        (SyntheticGenerationResponse([SyntheticQA("q", "a", [SourceSpan(0, 999)])]), "exceeds"),
        (SyntheticGenerationResponse([SyntheticQA("q", "a", [SourceSpan(1, 2)])]), "no text"),
    ],
)
async def test_responses_are_checked(response, cause):
    with pytest.raises(DatasetError, match=cause):
        await SyntheticDatasetBuilder(Provider(respond=response), samples_per_document=1).generate(DOCUMENTS)


@pytest.mark.parametrize("documents", [[], DOCUMENTS[:1] * 2])
async def test_documents_are_checked(documents):
    with pytest.raises(DatasetError):
        await SyntheticDatasetBuilder(Provider()).generate(documents)


def written(*pairs):
    return json.dumps({"questions": [{"question": q, "answer": 9, "quote": quote} for q, quote in pairs]})


async def test_a_chat_model_is_asked_again_only_for_what_is_missing():
    replies = [
        written(("Opens?", "opens at nine. It shuts"), ("opens?", "nine"), ("Invented?", "not there")),
        ConnectionError(),
        "```json\n" + written(("Shuts?", "It shuts at five.")) + "\n```",
    ]

    def reply(prompt):
        if isinstance(next_reply := replies.pop(0), Exception):
            raise next_reply
        return next_reply

    model = FakeChatModel(reply=reply)
    provider = ChatModelQAProvider(model, prices=PRICES, retry_policy=NO_WAIT)
    with Meter("outer") as meter:
        result = await SyntheticDatasetBuilder(provider, samples_per_document=2).generate(DOCUMENTS[:1])
    assert [(e.query, e.reference_answer, *e.reference_contexts) for e in result.dataset] == [
        ("Opens?", "9", "opens at nine.\nIt shuts"),
        ("Shuts?", "9", "It shuts at five."),
    ]
    assert json.loads(model.prompts[-1]) == {"document": DOCUMENTS[0].text, "count": 1, "taken": ["Opens?"]}
    assert sum(record.cost for record in result.usage) == pytest.approx(0.00024) == meter.spend().cost


async def test_spend_on_a_failed_document_is_still_reported():
    provider = ChatModelQAProvider(FakeChatModel(reply="no"), prices=PRICES, retry_policy=NO_WAIT)
    with pytest.raises(DatasetError, match="TooFewQuestions"):
        await SyntheticDatasetBuilder(provider).generate(DOCUMENTS[:1])
    assert [record.input_tokens for record in provider.usage] == [40, 40, 40]
