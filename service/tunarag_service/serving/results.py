"""The parts that the responses of execute and evaluate share."""

import logging
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tunarag.execution.jobs import Scored
from tunarag.failures import Failure
from tunarag.storage.rows import Sample
from tunarag_service.serving.names import MetricNames
from tunarag_service.serving.refusals import ItemError

logger = logging.getLogger(__name__)

Item = dict[str, Any]
_NAMED_IN_LOG = 20


def scores_item(names: MetricNames, scored: Scored, sample: Sample | None) -> Item:
    """`metrics`, and `error` if the SDK could not rank a trial by them."""
    scores = ((metric.name, metric.value if metric.available else None) for metric in scored.metrics)
    try:
        metrics = names.values(scores, sample)
    except ItemError as clash:
        return {"metrics": {}, "error": str(clash)}
    if scored.failure:
        return {"metrics": metrics, "error": described(scored.failure)}
    return {"metrics": metrics}


def described(failure: Failure) -> str:
    return f"{failure.summary} (HTTP {failure.status})" if failure.status else failure.summary


def batch_error(items: Sequence[Item]) -> Item:
    """The response's `error`, if any item has one."""
    failed = [item["example_id"] for item in items if "error" in item]
    if not failed:
        return {}
    message = f"{len(failed)} of {len(items)} examples failed"
    return {"error": {"code": "PARTIAL_FAILURE", "message": message, "failed_examples": failed}}


def warn_of_gaps(items: Sequence[Item], required: Sequence[str], study_id: str) -> None:
    """The SDK says nothing when it leaves a trial out, so the log must."""
    gaps = {}
    for item in items:
        if "error" in item:
            gaps[item["example_id"]] = item["error"]
        elif "metrics" in item and (missing := [name for name in required if name not in item["metrics"]]):
            gaps[item["example_id"]] = f"no value for {missing[0]}"
    if gaps:
        logger.warning(
            "%d of %d examples have no result, so the Traigent SDK will leave this trial out of its ranking; "
            "fix them or take them out of the run. `tunarag show %s` has the stored errors",
            *(len(gaps), len(items), study_id),
            extra={"fields": {"examples": dict(list(gaps.items())[:_NAMED_IN_LOG])}},
        )


def aggregates(items: Sequence[Item]) -> dict[str, Mapping[str, float]]:
    columns: dict[str, list[float]] = defaultdict(list)
    for item in items:
        for name, value in item.get("metrics", {}).items():
            columns[name].append(value)
    return {name: _aggregate(values) for name, values in columns.items()}


def _aggregate(values: list[float]) -> dict[str, float]:
    """In exact arithmetic, so no finite scores can make it overflow. `std` is that of these values."""
    low, high = min(values), max(values)
    mean, spread = (low, 0.0) if low == high else (statistics.mean(values), statistics.pstdev(values))
    return {"mean": mean, "std": spread, "n": len(values), "min": low, "max": high}
