"""How a candidate is told from others, and how it is written down."""

from dataclasses import is_dataclass
from typing import Any

from tunarag.domain import REDACTED, Candidate, Secret
from tunarag.redaction import is_sensitive, redact
from tunarag.serialization import canonicalize, content_hash, secret_digest, storable


def value_key(name: str, value: Any) -> str:
    """Equal for equal choices of a parameter, in any process."""
    return content_hash(_identity(name, value), namespace="tunarag:choice")


def candidate_key(candidate: Candidate) -> str:
    """Equal for equal candidates, in any process."""
    identity = {name: _identity(name, value) for name, value in candidate.parameters.items()}
    return content_hash(identity, namespace="tunarag:candidate")


def stored_value(name: str, value: Any) -> Any:
    """A choice as JSON data for the store and for reports, with credentials masked."""
    return REDACTED if is_sensitive(name) else redact(storable(value, other=_describe))


def stored_parameters(candidate: Candidate) -> dict[str, Any]:
    return {name: stored_value(name, value) for name, value in candidate.parameters.items()}


def _identity(name: str, value: Any) -> Any:
    plain = canonicalize(value, other=_distinguish)
    if is_dataclass(value) and not isinstance(value, Secret):
        plain = [type(value).__qualname__, plain]  # two classes may have the same fields
    return secret_digest(plain) if is_sensitive(name) and not isinstance(value, Secret) else plain


def _distinguish(value: Any) -> Any:
    if hasattr(type(value), "get_secret_value"):  # pydantic's, which every description masks alike
        value = value.get_secret_value()
        return secret_digest(value.hex() if isinstance(value, bytes) else value)
    return _describe(value)


def _describe(value: Any) -> Any:
    from tunarag.fingerprints import describe_object  # slow to import, and plain choices never need it

    return describe_object(value)
