"""Digests of the code, prompts and settings behind a component, which say when its work can be reused."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from tunarag.fingerprints.credentials import is_credential
from tunarag.fingerprints.libraries import settings_of
from tunarag.fingerprints.origins import qualified_name
from tunarag.fingerprints.reports import CodeDigest, can_report, report_of
from tunarag.fingerprints.state import State
from tunarag.fingerprints.walk import Walk, combine
from tunarag.inspection import attributes_of, is_a, is_model
from tunarag.redaction import redact_text

__all__ = ["Fingerprint", "describe_object", "digest_code", "fingerprint_of"]

_MAX_PARTS = 200
_SHOWN_SETTINGS = 8
_SHOWN_CHARACTERS = 200


@dataclass(frozen=True, slots=True)
class Fingerprint:
    digest: str
    vouched: bool
    """False if something out of sight may affect the component's output."""
    parts: Mapping[str, str]
    """A digest for each readable name, to tell what changed."""
    ambient: str = ""
    """A digest of the surroundings that the code reads and that may not matter, such as `LOG_LEVEL`."""

    def scope(self, study_id: str) -> str:
        """Stored work is reused only within the same scope."""
        return self.ambient if self.vouched else study_id


def fingerprint_of(component: Any, *, state: bool = True) -> Fingerprint:
    """Uses `component.fingerprint()` if there is one, else its type, code and (with `state`) attributes."""
    kind = type(component)
    if can_report(component):
        return _settled(partial(_reported, kind, report_of(component)))
    if not state and not is_a(component, FunctionType | MethodType | partial | type):

        def class_alone(walk: Walk) -> str:
            walk.state.trace_instance(component)
            return walk.digest(kind)

        return _settled(class_alone)

    def whole(walk: Walk) -> str:
        digest = walk.digest(component, label=False)
        if attributes_of(component).get("identity") is not None:
            walk.vouched, walk.ambient = True, set()
        return digest

    return _settled(whole)


def digest_code(value: Any) -> dict[str, Any]:
    """`{"digest": ..., "vouched": ...}` for a function or pipeline, to put in a `fingerprint()` result."""
    found = _settled(lambda walk: walk.digest(value, label=False))
    result = CodeDigest(digest=found.digest, vouched=found.vouched)
    result.parts, result.ambient = found.parts, found.ambient
    return result


def describe_object(value: Any) -> Any:
    """Readable JSON data for a choice that has no JSON form. It is the same in every process."""
    description: dict[str, Any] = {"type": type(value).__name__}
    if is_a(value, FunctionType | MethodType | type):
        description["name"] = value.__name__
    elif type(value).__module__ in ("builtins", "pathlib", "datetime", "decimal", "fractions", "uuid"):
        if not is_a(value, dict | list | tuple | set | bytes) and " at 0x" not in repr(value):
            description["value"] = _shown(str(value))
    elif settings := _plain_settings(value):
        description["settings"] = settings
    return description | {"digest": _settled(lambda walk: walk.digest(value)).digest[:16]}


def _plain_settings(value: Any) -> dict[str, Any]:
    """Only a model's given fields are shown: other attributes may be counters, and would not be stable."""
    if not is_model(type(value)):
        return {}
    state = State()
    state.trace_instance(value)
    fields, written = type(value).model_fields, state.written_keys(value)
    shown = [
        (name, _shown(item) if type(item) is str else item)
        for name, item in settings_of(value).items()
        if type(item) in (str, int, bool) or (type(item) is float and item - item == 0)
        if name in fields and name not in written and not is_credential(name, item)
        if type(fields[name].default) is not type(item) or fields[name].default != item
    ]
    return dict(shown[:_SHOWN_SETTINGS])


def _shown(text: str) -> str:
    text = redact_text(text)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"


def _reported(kind: type, report: Any, walk: Walk) -> str:
    entries = report if type(report) is dict else {"fingerprint": report}
    digest = walk.report(report)
    walk.parts["type"].append(qualified_name(kind))
    for name, item in entries.items():
        if not is_credential(name, item):
            walk.parts[str(name)].append(walk.digest(item))
        if type(item) is CodeDigest:
            for part, part_digest in item.parts.items():
                walk.parts[f"{name}: {part}"].append(part_digest)
    return combine(qualified_name(kind), digest)


def _settled(visit: Callable[[Walk], str]) -> Fingerprint:
    """Walks again whenever something that was digested turned out to be state."""
    state = State()
    while True:
        walk = Walk(state)
        digest = combine(visit(walk))
        if not state.stale:
            parts = {name: combine(*found)[:16] for name, found in list(walk.parts.items())[:_MAX_PARTS]}
            ambient = combine(*sorted(walk.ambient)) if walk.ambient else ""
            return Fingerprint(digest, walk.vouched, parts or {"value": digest[:16]}, ambient)
        state.restart()
