"""Recognises credentials, so that none is read into a digest."""

import re
from numbers import Number
from typing import Any

from tunarag.inspection import is_a
from tunarag.redaction import is_sensitive, redact_text

_NAME = re.compile(r"[\w.-]{1,128}")


def is_credential(name: Any, value: Any) -> bool:
    """A sensitive name is not enough: `TOKEN` may be a pattern, and `faq["password"]` an answer."""
    if type(name) is not str or not _NAME.fullmatch(name) or not is_sensitive(name):
        return False
    if is_a(value, str):
        return "passphrase" in name.lower() or "=" in value or value.count(" ") < 3
    return not (callable(value) or is_a(value, Number | re.Pattern))


def scrubbed(text: str) -> str:
    """Masks what looks like a key, alone or in a URL or a header. Prose is left as it is."""
    return redact_text(text) if 10 < len(text) < 4096 and text.count(" ") < 2 else text
