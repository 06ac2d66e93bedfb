"""Reads one cell or JSON value as the type that its field needs. A cell is parsed, never executed."""

import ast
import datetime
import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Self
from uuid import UUID

from tunarag.datasets.example import DatasetSplit
from tunarag.serialization import canonicalize

_ITEM = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|-?\d++(?:\.\d++)?"""
# Python separates items with commas, and NumPy with spaces.
_PYTHON_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM})(?:\s*+,\s*+|\s++|(?=\])))*+\]")
_MEANT_AS_LIST = re.compile(r"""\[\s*+(["'{“‘]|\d++\s*+(,[^\]]*+)?$)""")
_SEPARATOR = re.compile(r"[,;|\n]")
_SPLITS = {
    **dict.fromkeys(("optimize", "optimise", "train", "training"), DatasetSplit.OPTIMIZE),
    **dict.fromkeys(("validation", "valid", "val", "dev"), DatasetSplit.VALIDATION),
    "test": DatasetSplit.TEST,
}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class SpelledFloat(float):
    """A number from a JSON file that remembers its spelling, so that version 3.10 does not become 3.1."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    # A data frame's blanks are NaN, NA and NaT.
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, SpelledFloat):
        return value.spelling
    if isinstance(value, Integral | Decimal | UUID) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        return format(Decimal(str(value)).normalize(), "f")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().removesuffix("T00:00:00")
    raise TypeError(f"must be text or a number, not a {type(value).__name__}")


def as_answers(value: Any, *, plural: bool) -> list[str]:
    """The right answers. Only a column with a plural name may hold several."""
    if plural and isinstance(value, Mapping) and "text" in value:  # as in SQuAD
        value = value["text"]
    if isinstance(value, bool):
        return [json.dumps(value)]
    if plural:
        return as_list(value)
    if not isinstance(value, list | tuple):
        return [as_text(value)]
    if len(value) > 1:
        raise ValueError("holds a list; if each item is a right answer, name the column 'reference_answers'")
    return as_list(value)


def as_list(value: Any) -> list[str]:
    """A list, or one written as JSON or Python. Any other text is one item."""
    if isinstance(value, str):
        items = _written_list(value.strip())
        value = [value] if items is None else items
    elif hasattr(value, "tolist"):
        value = value.tolist()
    return [as_text(item) for item in value] if isinstance(value, list | tuple) else [as_text(value)]


def as_names(value: Any, *, plural: bool, spaces: bool) -> list[str]:
    """Ids or tags. Under a plural column name, `a, b` and `a;b` are two."""
    items = as_list(value)
    if not plural or items != [value]:
        return items
    text = value.strip()
    bare = text[1:-1] if text[0] == "[" and text[-1] == "]" else text
    names = [name.strip() for name in _SEPARATOR.split(bare) if name.strip()]
    if len(names) > 1 and not spaces and any(" " in name for name in names):
        raise ValueError('could be one id or several; write it as a list, such as ["a", "b"]')
    return names


def as_mapping(value: Any) -> Mapping[str, Any]:
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError:
            value = _python_literal(value.strip())
    if not isinstance(value, dict | Mapping):
        raise ValueError('must be an object, such as {"topic": "billing"}; or give the column another name')
    return value


def as_split(value: Any) -> DatasetSplit:
    if split := _SPLITS.get(as_text(value).strip().casefold()):
        return split
    raise ValueError("must be optimize (or train), validation (or dev) or test")


def as_flag(value: Any) -> bool:
    if (flag := _FLAGS.get(str(value).strip().casefold())) is None:
        raise ValueError("must be true or false")
    return flag


def as_data(value: Any) -> Any:
    """Any value of an extra column, as JSON data."""
    return value if type(value) is str else canonicalize(value, other=_foreign)


def _foreign(value: Any) -> Any:
    if isinstance(value, float):
        return None
    if isinstance(value, datetime.date | datetime.time | Decimal | UUID):
        return as_text(value)
    from tunarag.fingerprints import describe_object  # slow to import, and files never need it

    return describe_object(value)


def _written_list(text: str) -> list[Any] | None:
    if not text.startswith("["):
        return None
    try:
        items: list[Any] = json.loads(text, strict=False, parse_float=SpelledFloat)
    except ValueError:
        pass
    else:
        return items
    if _PYTHON_LIST.fullmatch(text):
        # Item by item, because Python itself would join ['a' 'b'] into one.
        return [_python_literal(item) if item[0] in "'\"" else item for item in re.findall(_ITEM, text)]
    if _MEANT_AS_LIST.match(text):
        raise ValueError('starts as a list but is not a valid one; write it as ["a", "b"]')
    return None


def _python_literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, MemoryError):
        return None
