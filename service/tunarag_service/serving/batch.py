"""The examples of one execute request, and how their results are reported."""

import math
from dataclasses import dataclass

from tunarag.datasets.keyed import KeyedExample
from tunarag.execution.jobs import Ran, Scored
from tunarag.storage.rows import Sample
from tunarag_service.serving.catalog import Benchmark
from tunarag_service.serving.inline import example_from, holds_question, sent_output
from tunarag_service.serving.lookahead import Early
from tunarag_service.serving.messages import ExampleItem
from tunarag_service.serving.refusals import ItemError
from tunarag_service.serving.results import (
    Item,
    aggregates,
    batch_error,
    described,
    scores_item,
    warn_of_gaps,
)
from tunarag_service.serving.served import Served


@dataclass(slots=True)
class Slot:
    """One example of the batch, and what has become of it."""

    position: int
    example_id: str
    benchmark: Benchmark
    example: KeyedExample | None = None
    is_local: bool = False
    study_id: str = ""
    early: Early | None = None
    ran: Ran | None = None
    scored: Scored | None = None
    error: str | None = None


def slot_for(served: Served, position: int, item: ExampleItem) -> Slot:
    entry = served.catalog.entries.get(item.example_id)
    local = entry.example if entry else None
    slot = Slot(position, item.example_id, served.catalog.benchmark_of(item.example_id), local)
    if item.data and holds_question(item.data):
        try:
            slot.example = example_from(item.example_id, item.data, local, served.any_example)
        except ItemError as error:
            slot.example, slot.error = None, str(error)
    elif not local:
        slot.error = "unknown example_id; use the ids from /benchmarks, or put the question in data"
    slot.is_local = local is not None and slot.example is local
    return slot


def outcome(served: Served, slots: list[Slot], retries: int) -> Item:
    """The response, without its ids."""
    outputs = [_output(served, slot) for slot in slots]
    warn_of_gaps(outputs, served.names.required, slots[0].study_id)
    error = batch_error(outputs)
    totals = _totals([slot.ran.sample for slot in slots if slot.ran])
    return {
        "status": "partial" if error else "completed",  # the SDK drops the costs of a "failed" batch
        "outputs": outputs,
        "operational_metrics": {**totals, "retry_count": retries},
        "quality_metrics": {name: each["mean"] for name, each in aggregates(outputs).items()} or None,
        **error,
    }


def _output(served: Served, slot: Slot) -> Item:
    ran, tunable = slot.ran, served.tunable
    if ran is None:
        return {"example_id": slot.example_id, "cost_usd": 0.0, "error": slot.error}
    sample = ran.sample
    item = {"example_id": slot.example_id, **_usage([sample])}
    if sample.cost is not None:
        item["cost_usd"] = sample.cost
    if sample.failed:
        return {**item, "error": described(ran.failure) if ran.failure else sample.error}
    item["output_id"] = sample.id
    if tunable.send_outputs and ran.output.body is not None:
        item["output"] = sent_output(ran.output.body)
    if tunable.combined and slot.scored:
        item |= scores_item(served.names, slot.scored, sample)
    return {**item, "error": slot.error} if slot.error else item


def _totals(samples: list[Sample]) -> Item:
    costs = [sample.cost for sample in samples if sample.cost is not None]
    totals = {"total_cost_usd": math.fsum(costs), **_usage(samples)}
    if len(costs) < len(samples):
        totals["cost_unmeasured"] = True
    return {**totals, "cache_hits": sum(sample.reused for sample in samples)}


def _usage(samples: list[Sample]) -> Item:
    """The sums that are known for all these samples."""
    usage: Item = {}
    for name, amounts in (
        ("latency_ms", [sample.latency_seconds and sample.latency_seconds * 1000 for sample in samples]),
        ("tokens_input", [sample.input_tokens for sample in samples]),
        ("tokens_output", [sample.output_tokens for sample in samples]),
    ):
        if None not in amounts:
            usage[name] = sum(filter(None, amounts))
    if "tokens_input" in usage and "tokens_output" in usage:
        usage["tokens_used"] = usage["tokens_input"] + usage["tokens_output"]
    return usage
