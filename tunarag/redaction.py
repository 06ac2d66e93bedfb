"""Keeps credentials out of whatever is stored, logged or reported."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from tunarag.domain import REDACTED, Secret

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SENSITIVE_NAME = re.compile(
    r"(^|_)(passwords?|passwd|passphrase|secrets?|credentials?|authorization|bearer|cookie|dsn"
    r"|(api|access|private|signing|subscription|license|account|auth|openai|anthropic)_?keys?"
    r"|connection_string)(_|$)"
)
# "token" is a credential unless it is a model's unit of text, as in eos_token or token_limit.
_CREDENTIAL_TOKEN = re.compile(r"token$|(^|_)(access|auth|api|refresh|session)_?token")
_TEXT_TOKEN = re.compile(
    r"(^|_)(eos|bos|pad|unk|sep|cls|mask|stop|start|end|special|max|min|per|first|last|next|by)_?token$"
)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^\s/:@]{0,256}:[^\s/@]{1,256}(?=@)")
_CREDENTIAL_IN_TEXT = re.compile(
    r"""
      \b(?:sk|pk|rk|gsk|hf|ghp|gho|xox[a-z])[-_][\w-]{8,}
    | \bAIza[\w-]{20,}
    | \bAKIA[A-Z0-9]{16}\b
    | \beyJ[\w-]{8,}\.[\w-]+\.[\w-]+
    | (?i:\bbearer\s+)[\w.~+/=-]{8,}
    | """
    + _LOGIN_IN_URL.pattern,
    re.VERBOSE,
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])([A-Za-z][\w-]{0,63})["']?\s{0,3}[=:]\s{0,3}["']?(?=([^\s"'&,;)}]{1,4096}))"""
)


@lru_cache(maxsize=4096)
def is_sensitive(name: str) -> bool:
    """Whether a parameter or key with this name holds a credential."""
    words = "_".join(_WORD.findall(name)).lower()
    if _SENSITIVE_NAME.search(words):
        return True
    return bool(_CREDENTIAL_TOKEN.search(words)) and not _TEXT_TOKEN.search(words)


def redact(value: Any, *, key: str | None = None) -> Any:
    """A copy with each `Secret`, each value under a sensitive name, and each login in a URL masked."""
    if isinstance(value, Secret) or (key is not None and is_sensitive(key)):
        return REDACTED
    if isinstance(value, Mapping):
        return {name: redact(item, key=str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [redact(item) for item in value]
    if isinstance(value, tuple):
        return tuple(redact(item) for item in value)
    if isinstance(value, str) and _LOGIN_IN_URL.search(value):
        return _LOGIN_IN_URL.sub(REDACTED, value)
    return value


def secrets_in(value: Any, *, hidden: bool = False) -> list[str]:
    """The texts that `redact` would mask in this value."""
    if isinstance(value, Secret):
        return secrets_in(value.value, hidden=True)
    if isinstance(value, Mapping):
        return [
            text
            for name, item in value.items()
            for text in secrets_in(item, hidden=hidden or is_sensitive(str(name)))
        ]
    if isinstance(value, list | tuple):
        return [text for item in value for text in secrets_in(item, hidden=hidden)]
    if not (isinstance(value, str) and value):
        return []
    return [value] if hidden else _LOGIN_IN_URL.findall(value)


def redact_text(text: str, known: Iterable[str] = ()) -> str:
    """Free text, such as an exception's message, with known and likely credentials masked."""
    text = _CREDENTIAL_IN_TEXT.sub(REDACTED, text)
    assigned = [
        value
        for name, value in _ASSIGNMENT.findall(text)
        if len(value) > 3
        and value != REDACTED
        and (is_sensitive(name) or (name == "key" and len(value) > 15))
    ]
    for secret in sorted({*known, *assigned}, key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return text
