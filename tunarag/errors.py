"""The error tree. Messages name the cause and never hold questions, answers or credentials."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, ClassVar

from tunarag.redaction import redact


class ErrorCode(StrEnum):
    CONFIGURATION = "configuration.invalid"
    SEARCH_SPACE = "search_space.invalid"
    DATASET = "dataset.invalid"
    ADAPTER = "adapter.failed"
    EVALUATION = "evaluation.failed"
    STORE = "store.failed"
    RESUME = "resume.incompatible"
    BUDGET = "budget.exhausted"
    OPTIONAL_DEPENDENCY = "dependency.optional_missing"
    SYNC_IN_ASYNC = "runtime.sync_in_async"


class TunaRAGError(Exception):
    """Base of every error that the library raises on purpose."""

    code: ClassVar[ErrorCode] = ErrorCode.CONFIGURATION

    def __init__(
        self,
        message: str,
        *,
        stage: str | None = None,
        retryable: bool = False,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.stage = stage
        self.retryable = retryable
        self.details: dict[str, Any] = redact(details or {})

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments, so a copy, or a trip between processes, must skip `__init__`.
        return type(self).__new__, (type(self), *self.args), vars(self)

    def as_dict(self) -> dict[str, Any]:
        return {
            "code": self.code.value,
            "message": self.message,
            "stage": self.stage,
            "retryable": self.retryable,
            "details": dict(self.details),
        }


class ConfigurationError(TunaRAGError):
    code = ErrorCode.CONFIGURATION


class SearchSpaceError(TunaRAGError):
    code = ErrorCode.SEARCH_SPACE


class DatasetError(TunaRAGError):
    code = ErrorCode.DATASET

    def __init__(self, message: str, *, details: Mapping[str, Any] | None = None) -> None:
        super().__init__(message, stage="dataset", details=details)


class AdapterError(TunaRAGError):
    code = ErrorCode.ADAPTER


class EvaluationError(TunaRAGError):
    code = ErrorCode.EVALUATION


class StoreError(TunaRAGError):
    code = ErrorCode.STORE


class ResumeError(TunaRAGError):
    code = ErrorCode.RESUME


class BudgetError(TunaRAGError):
    code = ErrorCode.BUDGET


class MissingOptionalDependencyError(TunaRAGError):
    code = ErrorCode.OPTIONAL_DEPENDENCY

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} requires the optional '{extra}' extra",
            stage="dependency",
            details={"feature": feature, "extra": extra},
        )


class SyncInAsyncContextError(TunaRAGError):
    code = ErrorCode.SYNC_IN_ASYNC

    def __init__(self) -> None:
        super().__init__(
            "an event loop is already running here; await the async form, such as aoptimize, instead",
            stage="runtime",
        )
