"""A result as JSON and as CSV. The V0.3 keys and columns come first."""

from __future__ import annotations

import csv
import dataclasses
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunarag.analysis.usage import summarize_records
from tunarag.candidates import stored_parameters
from tunarag.domain import Candidate
from tunarag.storage.rows import Role

if TYPE_CHECKING:
    from tunarag.analysis.result import OptimizationResult, TrialSummary
    from tunarag.analysis.verdict import Confirmation

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_USAGE_COLUMNS = "input_tokens", "output_tokens", "exact_cost", "estimated_cost", "latency_seconds"
_BOUNDS = "low", "high"
_TRIAL_ROLES = Role.PIPELINE, Role.FACTORY, Role.JUDGE


def as_dict(result: OptimizationResult) -> dict[str, Any]:
    return _report(result, _data(result.trials))


def _report(result: OptimizationResult, trials: Sequence[Any]) -> dict[str, Any]:
    return {
        "schema_version": 1,
        "study_id": result.study_id,
        "study_status": _data(result.study_status),
        "stop_reason": result.stop_reason,
        "best_trial_id": result.best_trial.id if result.best_trial else None,
        "counts": {
            "trials": len(result.trials),
            "successful": len(result.successful_trials),
            "failed": len(result.failed_trials),
        },
        "usage": _data(result.usage),
        "trials": trials,
        "usage_by_role": _data(result.usage_by_role),
        "lead": _data(result.lead),
        "pareto_trial_ids": [trial.id for trial in result.pareto_front],
        "set_aside": list(result.set_aside),
        "wrong_examples": list(result.wrong_examples),
        "parameter_effects": _data(result.parameter_effects),
        "confirmation": confirmation_data(result.confirmation) if result.confirmation else None,
        "warnings": list(result.warnings),
    }


def confirmation_data(confirmation: Confirmation) -> dict[str, Any]:
    winner = confirmation.winner
    return {
        "verdict": confirmation.verdict.value,
        "summary": confirmation.summary,
        "winner_trial_id": winner.trial_id if winner else None,
        "winner": _data(winner.candidate) if winner else None,
        "difference": _data(confirmation.difference),
        "examples": confirmation.examples,
        "examples_needed": confirmation.examples_needed,
        **_data(confirmation),
    }


def json_chunks(result: OptimizationResult, indent: int | None) -> Iterator[str]:
    """Converts one trial at a time, since each holds all of its usage records."""
    encoder = json.JSONEncoder(
        indent=indent, sort_keys=True, ensure_ascii=False, allow_nan=False, default=_data
    )
    return encoder.iterencode(_report(result, result.trials))


def write_json(result: OptimizationResult, path: Path, indent: int | None) -> Path:
    chunks = json_chunks(result, indent)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(chunks)
        file.write("\n")
    return path


def write_csv(result: OptimizationResult, path: Path) -> Path:
    metrics = result.metric_names
    measured = sorted({name for trial in result.trials for name in trial.intervals})
    rows = [_row(result, trial, metrics, measured) for trial in result.trials]
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_row(result, None, metrics, measured))
        writer.writerows(map(_inert, row.values()) for row in rows)
    return path


def _row(
    result: OptimizationResult, trial: TrialSummary | None, metrics: Sequence[str], measured: Sequence[str]
) -> dict[str, Any]:
    """Without a trial, only its keys mean anything."""
    usage = trial and (trial.total_usage or summarize_records(trial.usage))
    objective, score = (trial.objective, trial.score) if trial else (None, None)
    candidate = trial and json.dumps(
        stored_parameters(trial.candidate), sort_keys=True, separators=(",", ":"), ensure_ascii=False
    )
    row = {
        "study_id": result.study_id,
        "trial_id": trial and trial.id,
        **_cells(trial, "", "sequence", "status"),
        **_cells(objective, "objective_", "score", "status"),
        **_cells(trial, "", "attempts", "cached", "error"),
        "candidate": candidate,
        **_cells(usage, "", *_USAGE_COLUMNS),
        **_cells(usage, "usage_", "status"),
    }
    for name in metrics:
        row |= _cells(trial and trial.metric(name), f"metric.{name}.", "value", "status", "coverage")
    row |= _cells(trial, "", "rank", "unranked_reason", "examples", "misses", "pareto", "is_defaults")
    row |= _cells(score, "score.", "mean", *_BOUNDS) | _cells(usage, "total_", "cost")
    for role in _TRIAL_ROLES:
        row |= _cells(trial and trial.usage_by_role.get(role), f"{role}_", "cost")
    for name in measured:
        row |= _cells(trial and trial.intervals.get(name), f"interval.{name}.", "mean", *_BOUNDS)
    if confirmation := result.confirmation:
        entries = (confirmation.baseline, *confirmation.finalists)
        entry = next((entry for entry in entries if trial and entry.trial_id == trial.id), None)
        row["confirmation.winner"] = entry and entry is confirmation.winner
        row |= _cells(entry, "confirmation.", "verdict")
        row |= _cells(entry and entry.difference, "confirmation.difference.", "mean", *_BOUNDS)
    return row


def _cells(source: object, prefix: str, *names: str) -> dict[str, Any]:
    return {prefix + name: None if source is None else _data(getattr(source, name)) for name in names}


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would run gets a leading apostrophe. Numbers stay numbers."""
    risky = isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA_STARTS) or cell[:1] in ("\t", "\r"))
    return "'" + cell if risky else cell


def _data(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Candidate):
        return stored_parameters(value)
    if isinstance(value, Mapping):
        return {name: _data(item) for name, item in value.items()}
    if isinstance(value, Sequence):
        return [_data(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {field.name: _data(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return float(value) if math.isfinite(value) else None
