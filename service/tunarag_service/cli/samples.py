"""One sample, or one trial's samples, with their content."""

import json
import math
from collections.abc import Mapping
from typing import Any

from tunarag.domain import Candidate
from tunarag.evaluation.objective import Objective, usage_metrics
from tunarag.evaluation.shapes import answer_of, documents_of
from tunarag.outputs import readable_output
from tunarag.storage.details import StudyDetails
from tunarag.storage.lookup import SampleDetail, sample_detail
from tunarag.storage.rows import Sample
from tunarag.storage.samples import trial_samples
from tunarag.storage.studies import AnyRow
from tunarag_service.cli import settings
from tunarag_service.cli.formats import amount, counted, duration, number, one_line, spend
from tunarag_service.cli.summary import interval
from tunarag_service.cli.terminal import Terminal
from tunarag_service.cli.workspace import SHORT_ID, Workspace

EXCERPT = 200


def values_of(sample: Sample) -> dict[str, float | None]:
    usage = usage_metrics(sample.cost, sample.latency_seconds, sample.input_tokens, sample.output_tokens)
    return usage | {metric.name: metric.value for metric in sample.metrics or ()}


def score_of(sample: Sample, objective: Objective) -> float | None:
    return None if sample.failed or sample.metrics is None else objective.score(values_of(sample))


def show_sample(
    terminal: Terminal, detail: SampleDetail, objective: Objective, *, whole: bool, with_settings: bool = True
) -> None:
    """Unless `whole`, texts are cut short, and documents are only counted."""
    sample, example = detail.sample, detail.example
    rows = [["settings", settings.inline(detail.trial.candidate)]] if with_settings else []
    fields = example if isinstance(example, Mapping) else {}
    texts = [["question", _text(fields.get("query", fields.get("question", example)))]]
    if fields.get("reference_answer") is not None:
        texts.append(["reference", _text(fields["reference_answer"])])
    texts += [] if sample.failed else _output(detail.body, whole)
    texts += [["error", f"{each['stage']}: {each['kind']}: {each['message']}"] for each in detail.failures]
    rows += [[name, text if whole else one_line(text, EXCERPT)] for name, text in texts]
    if not sample.failed:
        scores = [f"{metric.name} {number(metric.value)}" for metric in sample.metrics or ()]
        rows.append(["scores", ", ".join([*scores, f"objective {number(score_of(sample, objective))}"])])
    usage = [spend(sample.cost)] + ([duration(sample.latency_seconds)] if sample.latency_seconds else [])
    if tokens := values_of(sample)["tokens"]:
        usage.append(counted(int(tokens), "token"))
    terminal.table(None, [*rows, ["usage", ", ".join(usage + ["reused"] * sample.reused)]])


def show_tracebacks(terminal: Terminal, detail: SampleDetail) -> None:
    for failure in detail.failures:
        if failure["traceback"]:
            terminal.say(f"\n{failure['traceback'].rstrip()}")


def show_trial(terminal: Terminal, workspace: Workspace, study: AnyRow, trial: AnyRow, limit: int) -> None:
    result = workspace.result(study.id)
    summary = next((each for each in result.trials if each.id == trial.id), None)
    terminal.heading(f"Trial {trial.sequence} of study {study.id[:SHORT_ID]} ({study.name})")
    terminal.say(settings.block(Candidate(trial.candidate)))
    if summary:
        standing = f"Rank {summary.rank} of {len(result.ranked_trials)}"
        terminal.heading(standing if summary.rank else f"Not ranked: {summary.unranked_reason}")
        rows = [["score", interval(summary.score)], ["examples", f"{summary.examples:,}"]]
        rows += [["misses", f"{summary.misses:,}"]] if summary.misses else []
        rows += [[name, amount(name, found.mean)] for name, found in summary.intervals.items()]
        terminal.table(None, rows)
    if not study.details:
        return
    objective = StudyDetails.from_data(study.details).objective

    def merit(sample: Sample) -> tuple[float, str]:
        score = score_of(sample, objective)
        return -math.inf if score is None else score, sample.id

    found = workspace.read(lambda connection: sorted(trial_samples(connection, trial.id), key=merit))
    terminal.heading(f"The worst {min(limit, len(found)):,} of its {counted(len(found), 'sample')}")
    for sample in found[:limit]:
        terminal.heading(sample_title(sample))
        detail = workspace.read(sample_detail, sample.id)
        show_sample(terminal, detail, objective, whole=False, with_settings=False)


def sample_title(sample: Sample) -> str:
    return f"Sample {sample.id}, {'held-out ' * sample.held_out}example {sample.example_id}"


def _output(body: bytes | None, whole: bool) -> list[list[str]]:
    if body is None:
        return [["output", "(of a type that cannot be stored)"]]
    output = readable_output(body)
    answer, documents = answer_of(output), documents_of(output)
    rows = [] if answer is None else [["answer", answer]]
    if documents and whole:
        for rank, document in enumerate(documents, 1):
            source = f"[{document.ids[0]}] " if document.ids else ""
            rows.append([f"document {rank}", source + (document.text or "")])
    elif documents is not None:
        rows.append(["retrieved", counted(len(documents), "document")])
    return rows or [["output", _text(output)]]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
