"""One sample, or one trial's samples, with their content."""

import math
from typing import Any

from sqlalchemy import Connection

from tunarag.domain import Candidate
from tunarag.evaluation.objective import Objective, usage_metrics
from tunarag.storage.browsing import sample_row, scoring_failures
from tunarag.storage.details import StudyDetails
from tunarag.storage.rows import Sample
from tunarag.storage.samples import trial_samples
from tunarag.storage.studies import AnyRow, row_of
from tunarag.storage.tables import trials
from tunarag_service.cli import settings
from tunarag_service.cli.formats import amount, number, one_line, spend
from tunarag_service.cli.summary import interval
from tunarag_service.cli.terminal import Terminal
from tunarag_service.cli.workspace import SHORT_ID, Workspace
from tunarag_service.dashboard.content import Shown
from tunarag_service.dashboard.formats import count, duration

EXCERPT = 200


class Detail:
    """A stored sample, with all that there is to say about it."""

    def __init__(self, connection: Connection, sample_id: str, objective: Objective) -> None:
        row = self.row = sample_row(connection, sample_id)
        self.shown = Shown.of(row, objective)
        self.parameters = row_of(connection, trials, row.trial_id).candidate
        self.failures: list[dict[str, Any]] = (
            [row.failure] if row.failure else scoring_failures(connection, sample_id)
        )

    @property
    def title(self) -> str:
        return f"Sample {self.row.id}, {'held-out ' * self.row.held_out}example {self.row.example_id}"

    def show(self, terminal: Terminal, *, whole: bool, with_settings: bool = True) -> None:
        """Unless `whole`, texts are cut short, and documents are only counted."""
        row, shown = self.row, self.shown
        answer = (
            "(of a type that cannot be stored)" if shown.answer is None and not row.failed else shown.answer
        )
        texts = [("question", shown.question), ("reference", shown.reference), ("answer", answer)]
        if whole:
            for rank, document in enumerate(shown.documents, 1):
                source = f"[{document.ids[0]}] " if document.ids else ""
                texts.append((f"document {rank}", source + (document.text or "")))
        elif shown.documents:
            texts.append(("retrieved", count(len(shown.documents), "document")))
        texts += [("error", "{stage}: {kind}: {message}".format_map(failure)) for failure in self.failures]
        lines = [["settings", settings.inline(self.parameters)]] if with_settings else []
        lines += [
            [name, text if whole else one_line(text, EXCERPT)] for name, text in texts if text is not None
        ]
        if not row.failed:
            scores = [*shown.scores.items(), ("objective", shown.score)]
            lines.append(["scores", ", ".join(f"{name} {number(value)}" for name, value in scores)])
        usage = [spend(row.cost)] + ([duration(row.latency_seconds)] if row.latency_seconds else [])
        usage += [count(tokens, "token")] if (tokens := shown.usage["tokens"]) else []
        terminal.table(None, [*lines, ["usage", ", ".join(usage + ["reused"] * row.reused)]])

    def show_tracebacks(self, terminal: Terminal) -> None:
        for failure in self.failures:
            if failure["traceback"]:
                terminal.say(f"\n{failure['traceback'].rstrip()}")


def show_sample(terminal: Terminal, workspace: Workspace, sample_id: str) -> None:
    row = workspace.read(sample_row, sample_id)
    objective = StudyDetails.from_data(workspace.study(row.study_id).details).objective
    detail = workspace.read(Detail, sample_id, objective)
    terminal.heading(f"{detail.title}, trial {row.sequence} of study {row.study_id[:SHORT_ID]}")
    detail.show(terminal, whole=True)
    detail.show_tracebacks(terminal)


def show_trial(terminal: Terminal, workspace: Workspace, study: AnyRow, trial: AnyRow, limit: int) -> None:
    result = workspace.result(study.id)
    summary = next((each for each in result.trials if each.id == trial.id), None)
    terminal.heading(f"Trial {trial.sequence} of study {study.id[:SHORT_ID]} ({study.name})")
    terminal.say(settings.block(Candidate(trial.candidate)))
    if summary:
        standing = f"Rank {summary.rank} of {len(result.ranked_trials)}"
        terminal.heading(standing if summary.rank else f"Not ranked: {summary.unranked_reason}")
        rows = [["score", interval(summary.score)], ["searched on", count(summary.examples, "example")]]
        rows += [["misses", f"{summary.misses:,}"]] if summary.misses else []
        rows += [[name, amount(name, found.mean)] for name, found in summary.intervals.items()]
        terminal.table(None, rows)
    if not study.details:
        return
    objective = StudyDetails.from_data(study.details).objective

    def merit(sample: Sample) -> tuple[float, str]:
        usage = usage_metrics(sample.cost, sample.latency_seconds, sample.input_tokens, sample.output_tokens)
        score = objective.score(usage | {m.name: m.value for m in sample.metrics}) if sample.metrics else None
        return -math.inf if score is None else score, sample.id

    found = workspace.read(lambda connection: sorted(trial_samples(connection, trial.id), key=merit))
    terminal.heading(f"The worst {min(limit, len(found)):,} of its {count(len(found), 'sample')}")
    for sample in found[:limit]:
        detail = workspace.read(Detail, sample.id, objective)
        terminal.heading(detail.title)
        detail.show(terminal, whole=False, with_settings=False)
