"""Lets any LangChain chat model guide `LLMSearch`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tunarag.candidates import stored_value
from tunarag.checks import is_number, require_integer
from tunarag.domain import Candidate
from tunarag.search.llm import LLMSuggestionRequest, SearchObservation
from tunarag.search.parameters import Categorical
from tunarag.threads import in_thread

if TYPE_CHECKING:
    from langchain_core.runnables import Runnable

_INSTRUCTIONS = """\
You tune a retrieval-augmented generation pipeline. Propose the one configuration most worth trying next.
A larger score is better. Explore while results are few, then refine the best.
Give every parameter a value that `parameters` allows, and keep every rule in `constraints`.
Where a parameter has `meanings`, they say what its values stand for; answer with the value, not its meaning.
Do not repeat anything in `tried` or `pending`. `rejected` says what was wrong with your earlier replies.
Reply with one JSON object that maps each parameter's name to its value, and nothing else."""
_LONGEST_VALUE = 80
_LONGEST_MEANING = 2_000


class ChatModelSearchProvider:
    """The model needs no tool calling. It is shown `max_history` results: the best half, then the latest."""

    def __init__(self, model: Runnable[Any, Any], *, instructions: str = "", max_history: int = 60) -> None:
        if not hasattr(model, "ainvoke"):
            raise TypeError(f"model must be a LangChain chat model, not a {type(model).__name__}")
        require_integer("max_history", max_history, at_least=1)
        self._model = model
        self._instructions = f"{_INSTRUCTIONS}\n\n{instructions}".strip()
        self._max_history = max_history

    async def suggest(self, request: LLMSuggestionRequest) -> Mapping[str, Any]:
        from langchain_core.output_parsers import StrOutputParser

        options = await in_thread(_Options, request.search_space)
        brief = await in_thread(self._brief, request, options)
        chain = self._model | StrOutputParser()
        reply = await chain.ainvoke([("system", self._instructions), ("human", brief)])
        proposal = _last_object(reply)
        return {name: options.choice(name, value) for name, value in proposal.items()}

    def fingerprint(self) -> dict[str, Any]:
        from tunarag.fingerprints import describe_object

        return {
            "model": describe_object(self._model),
            "instructions": self._instructions,
            "max_history": self._max_history,
        }

    def _brief(self, request: LLMSuggestionRequest, options: _Options) -> str:
        tried = [
            {
                "configuration": options.written(item.candidate),
                "score": item.score,
                "metrics": {metric.name: metric.value for metric in item.metrics if metric.available},
            }
            for item in self._history(request.observations)
        ]
        brief = {
            "parameters": options.described,
            "constraints": request.constraints,
            "tried": tried,
            "pending": [options.written(candidate) for candidate in request.pending],
            "rejected": request.rejections,
        }
        return json.dumps(brief, ensure_ascii=False, default=float)

    def _history(self, observations: tuple[SearchObservation, ...]) -> list[SearchObservation]:
        scores = {at: item.score for at, item in enumerate(observations) if item.score is not None}
        best = sorted(scores, key=scores.__getitem__, reverse=True)[: (self._max_history + 1) // 2]
        kept = list(dict.fromkeys([*best, *reversed(range(len(observations)))]))[: self._max_history]
        return [observations[at] for at in sorted(kept)]


class _Options:
    """Short names for the choices that a model could not type back, such as prompts and objects."""

    def __init__(self, space: Mapping[str, Mapping[str, Any]]) -> None:
        self._named: dict[str, dict[str, Any]] = {}
        self._choices: dict[str, Categorical] = {}
        self.described: dict[str, dict[str, Any]] = {}
        for name, description in space.items():
            values = description.get("values", ())
            named = {f"<option {at}>": value for at, value in enumerate(values, 1) if not _is_short(value)}
            self._named[name] = named
            if named:
                self._choices[name] = Categorical(tuple(named.values()))
            shown = {**description, "values": [self._label(name, value) for value in values]}
            self.described[name] = stored_value("parameter", shown if values else description)
            if named:
                self.described[name]["meanings"] = {label: _meaning(value) for label, value in named.items()}

    def written(self, candidate: Candidate) -> dict[str, Any]:
        return {
            name: stored_value(name, self._label(name, value)) for name, value in candidate.parameters.items()
        }

    def choice(self, name: str, reply: Any) -> Any:
        return self._named.get(name, {}).get(reply, reply) if isinstance(reply, str) else reply

    def _label(self, name: str, value: Any) -> Any:
        if _is_short(value):
            return value
        named = self._named[name]
        position = self._choices[name].index(value) if named else None
        return value if position is None else list(named)[position]


def _is_short(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_VALUE
    return value is None or isinstance(value, bool) or is_number(value)


def _meaning(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(stored_value("choice", value), ensure_ascii=False)
    return text[:_LONGEST_MEANING]


def _last_object(reply: str) -> dict[str, Any]:
    """Models put reasoning, which may quote other configurations, and code fences round their answer."""
    found, start = None, reply.find("{")
    while start >= 0:
        try:
            found, end = json.JSONDecoder().raw_decode(reply, start)
        except json.JSONDecodeError:
            end = start + 1
        start = reply.find("{", end)
    if not isinstance(found, dict):
        raise ValueError("the model's reply holds no JSON object")
    return found
