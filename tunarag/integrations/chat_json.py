"""Asks any LangChain chat model for one JSON object, with users' text kept apart from the instructions."""

import json
from typing import Any

from tunarag.evaluation.shapes import answer_of


def checked_model(model: Any) -> Any:
    if not callable(getattr(model, "ainvoke", None)):
        raise TypeError(f"model must be a LangChain chat model, not a {type(model).__name__}")
    return model


async def ask_json(model: Any, instructions: str, data: dict[str, Any]) -> dict[str, Any]:
    """The object in the model's reply, or an empty one if the reply does not end in exactly one.

    The data travels as JSON in a message of its own, so no text in it can close a quote or forge a field.
    """
    reply = await model.ainvoke([("system", instructions), ("human", json.dumps(data, ensure_ascii=False))])
    text = answer_of(reply) or ""
    if text.lstrip().startswith("<think>"):
        text = text.partition("</think>")[2]
    # An object in the middle of prose may be a quotation from the data, so it must reach the end.
    text = text.strip().removesuffix("```")
    try:
        parsed = json.loads(text[max(text.find("{"), 0) :], strict=False)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}
