"""The responses, for the API description. The service builds plain data, which tests check against these."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Status = Literal["completed", "partial", "failed"]


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ErrorDetails(Closed):
    code: str
    message: str


class ErrorResponse(Closed):
    error: ErrorDetails
    status: Literal["unhealthy"] | None = None


class Capabilities(Closed):
    version: str
    supports_evaluate: bool
    supports_evaluation_kwargs: bool
    supports_keep_alive: bool
    supports_streaming: bool
    max_batch_size: int
    max_payload_bytes: int
    tunable_ids: list[str]


class Domain(Closed):
    values: list[str | float | bool | None] | None = None
    range: tuple[float, float] | None = None


class Variable(Closed):
    name: str
    type: Literal["bool", "int", "float", "str", "enum"]
    domain: Domain | None = None
    default: str | float | bool | None = None
    description: str | None = None


class ObjectiveDefinition(Closed):
    name: str
    direction: Literal["maximize", "minimize"]
    weight: float


class ConfigSpace(Closed):
    schema_version: str
    tunable_id: str
    tunables: list[Variable]
    objectives: list[ObjectiveDefinition]
    measures: list[str]
    defaults: dict[str, str | float | bool | None] | None = None
    constraints: dict[Literal["structural", "derived"], list[dict[str, str]]] | None = None
    exploration: dict[str, Any] | None = None
    promotion_policy: dict[str, Any] | None = None
    evaluation_kwargs: list[Variable] | None = None


class Benchmark(Closed):
    benchmark_id: str
    tunable_ids: list[str]
    example_ids: list[str]


class Benchmarks(Closed):
    benchmarks: list[Benchmark]
    benchmarks_revision: str


class Usage(Closed):
    latency_ms: float | None = None
    tokens_used: int | None = None
    tokens_input: int | None = None
    tokens_output: int | None = None


class OutputItem(Usage):
    example_id: str
    output_id: str | None = None
    output: dict[str, Any] | None = Field(None, description="Only from a tunable with `send_outputs`.")
    cost_usd: float | None = Field(None, description="Left out when it is unknown.")
    metrics: dict[str, float] | None = Field(None, description="Only in combined mode.")
    error: str | None = None


class OperationalMetrics(Usage):
    total_cost_usd: float = Field(description="The known costs, with the original cost of each cache hit.")
    cost_unmeasured: Literal[True] | None = None
    cache_hits: int
    retry_count: int


class BatchError(Closed):
    code: str
    message: str
    failed_examples: list[str]


class ExecuteResponse(Closed):
    request_id: str
    execution_id: str
    status: Status
    outputs: list[OutputItem]
    operational_metrics: OperationalMetrics
    quality_metrics: dict[str, float] | None
    session_id: str
    error: BatchError | None = None


class EvaluationResult(Closed):
    example_id: str
    metrics: dict[str, float]
    error: str | None = None


class Aggregate(Closed):
    mean: float
    std: float
    n: int
    min: float
    max: float


class EvaluateResponse(Closed):
    request_id: str
    execution_id: str | None
    status: Status
    results: list[EvaluationResult]
    aggregate_metrics: dict[str, Aggregate]
    error: BatchError | None = None


class Health(Closed):
    status: Literal["healthy", "degraded"]
    version: str
    uptime_seconds: float
    details: dict[str, float | bool]


class KeepAlive(Closed):
    status: Literal["alive"]
    session_id: str


class Liveness(Closed):
    status: Literal["ok"]
