"""Reads a dataset file, up to a size limit."""

import os

from tunarag.datasets.records import Source

StrPath = str | os.PathLike[str]
MAX_FILE_BYTES = 256 * 2**20


def check_size(size: int, source: Source) -> None:
    if size > MAX_FILE_BYTES:
        raise source.error(f"holds more than the limit of {MAX_FILE_BYTES >> 20} MiB; tune on a sample of it")


def read_bytes(path: StrPath) -> bytes:
    source = Source(str(path))
    try:
        with open(os.fspath(path), "rb") as file:
            check_size(os.fstat(file.fileno()).st_size, source)
            data = file.read(MAX_FILE_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise source.error(f"cannot be read: {error.strerror}", cause=type(error).__name__) from None
    check_size(len(data), source)
    return data


def read_text(path: StrPath, encoding: str | None) -> str:
    source, data, encoding = Source(str(path)), read_bytes(path), encoding or "UTF-8"
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise source.error(f"{encoding!r} is not a known text encoding", cause="LookupError") from None
    except UnicodeDecodeError as error:
        raise source.error(
            f"this is not {encoding} text; save it as UTF-8 (in Excel, 'CSV UTF-8'), or pass the encoding "
            "that it has, such as encoding='cp1252' or 'utf-16'",
            data.count(b"\n", 0, error.start) + 1,
            cause="UnicodeDecodeError",
        ) from None
