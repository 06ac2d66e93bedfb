"""The contract's requests. Where the SDK sends more, or something else, that is accepted too."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

MAX_WAIT_MS = 600_000
MAX_PARALLELISM = 128

Id = Annotated[str, Field(max_length=256)]
RequestId = Annotated[
    str, Field(min_length=1, max_length=256, description="A retry with the same id is never run twice.")
]
Wait = Annotated[
    float | None, Field(description=f"How long to wait, at most {MAX_WAIT_MS}. The work goes on after a 408.")
]
Revision = Annotated[Id | None, Field(description="From /benchmarks. A stale one is refused.")]


class Message(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class ExampleItem(Message):
    example_id: Id
    data: dict[str, Any] | None = Field(None, description="If it holds a question, that is what runs.")


class BatchOptions(Message):
    parallelism: int = Field(default=1, ge=1, description=f"More than {MAX_PARALLELISM} counts as that.")
    fail_fast: bool = False
    timeout_per_item_ms: float = Field(default=0, ge=0, description="0 is the tunable's own sample time-out.")


class ExecuteRequest(Message):
    request_id: RequestId
    tunable_id: Id
    config: dict[str, Any]
    examples: list[ExampleItem] = Field(min_length=1, fail_fast=True)
    session_id: Id | None = None
    batch_options: BatchOptions | None = None
    timeout_ms: Wait = 30_000
    benchmarks_revision: Revision = None


class EvaluationItem(Message):
    example_id: Id
    output: Any = None
    output_id: Id | None = None
    target: Any = Field(None, description="A reference answer, or an object with an example's fields.")
    target_id: Id | None = Field(None, description="The id of the local example whose references to use.")


class EvaluateRequest(Message):
    request_id: RequestId
    tunable_id: Id
    evaluations: list[EvaluationItem] = Field(min_length=1, fail_fast=True)
    execution_id: Id | None = None
    kwargs: dict[str, Any] | None = None
    config: dict[str, Any] | None = Field(None, description="The old name of `kwargs`.")
    session_id: Id | None = None
    timeout_ms: Wait = None
    benchmarks_revision: Revision = None


class KeepAliveRequest(Message):
    session_id: Id


def wait_seconds(timeout_ms: float | None) -> float:
    return (MAX_WAIT_MS if timeout_ms is None else min(max(timeout_ms, 0), MAX_WAIT_MS)) / 1000
