"""A study on one screen: the leaders, why they lead, the verdict, and the settings to use."""

from collections.abc import Mapping, Sequence

from tunarag.analysis.effects import ParameterEffect
from tunarag.analysis.intervals import Interval
from tunarag.analysis.result import OptimizationResult, TrialSummary
from tunarag.analysis.verdict import Confirmation, Contestant, Verdict
from tunarag.domain import Candidate
from tunarag.records import StudyStatus
from tunarag.search.space import SearchSpace
from tunarag.storage.lookup import failed_samples, sample_counts
from tunarag.storage.studies import AnyRow
from tunarag_service.cli import settings
from tunarag_service.cli.formats import amount, number, one_line, spend
from tunarag_service.cli.terminal import Terminal
from tunarag_service.cli.workspace import SHORT_ID, Workspace, notes_of
from tunarag_service.dashboard.formats import count

LEADERS = 5
_ERRORS_SHOWN = 5
_COLOURS = {Verdict.BETTER: "green", Verdict.WORSE: "red", Verdict.NOT_DISTINGUISHABLE: "yellow"}


def show_study(
    terminal: Terminal,
    workspace: Workspace,
    result: OptimizationResult,
    space: SearchSpace | None = None,
    leaders: int = LEADERS,
) -> None:
    for warning in result.warnings:
        if not (result.confirmation and result.confirmation.summary in warning):  # the verdict says it
            terminal.warn(warning)
    if terminal.json_only:
        terminal.json(result.as_dict())
        return
    study, counts = workspace.study(result.study_id), workspace.read(sample_counts, result.study_id)
    samples = count(counts.total, "sample") + (f" ({counts.reused:,} reused)" if counts.reused else "")
    trials, cost = count(len(result.trials), "trial"), spend(result.usage.cost)
    terminal.heading(f"Study {study.id[:SHORT_ID]} ({study.name}): {trials}, {samples}, {cost}")
    _leaderboard(terminal, result, leaders)
    _effects(terminal, [effect for effect in result.parameter_effects if effect.clear])
    if errors := workspace.read(failed_samples, study.id)[:_ERRORS_SHOWN]:
        terminal.heading("Failed samples")
        rows = [[f"{times:,}", kind, workspace.command("show", first)] for kind, times, first in errors]
        terminal.table(None, rows)
    if labels := notes_of(study).get("labels"):
        terminal.heading("Labels that Traigent saw")
        rows = [
            [label, settings.literal(name, value)]
            for name, values in labels.items()
            for label, value in values.items()
        ]
        terminal.table(None, rows)
    if result.confirmation:
        _confirmation(terminal, result.confirmation)
    chosen = _recommend(terminal, result, space)
    terminal.say()
    for purpose, words in _next_steps(study, result, chosen).items():
        terminal.say(f"{purpose}: {workspace.command(*words)}", "dim")


def interval(found: Interval | None, sign: str = "") -> str:
    if found is None or found.low is None:
        return number(found.mean if found else None, sign)
    return f"{number(found.mean, sign)} ({number(found.low, sign)} to {number(found.high, sign)})"


def _leaderboard(terminal: Terminal, result: OptimizationResult, leaders: int) -> None:
    shown = list(result.ranked_trials[:leaders])
    shown += [trial for trial in result.trials if trial.is_defaults and all(trial is not t for t in shown)]
    if not shown:
        return
    first, others = shown[0].candidate.parameters, [trial.candidate.parameters for trial in result.trials]
    names = [name for name in first if len({settings.literal(name, each.get(name)) for each in others}) > 1]
    metrics = _metric_names([trial.intervals for trial in shown])

    def row(trial: TrialSummary) -> list[str]:
        return [
            f"{trial.sequence}{' (defaults)' if trial.is_defaults else ''}",
            interval(trial.score),
            f"{trial.examples:,}",
            *(settings.cell(name, trial.candidate.parameters.get(name)) for name in names),
            *_means(trial.intervals, metrics),
        ]

    terminal.table(["trial", "score (95% interval)", "examples", *names, *metrics], map(row, shown), fit=True)


def _effects(terminal: Terminal, effects: Sequence[ParameterEffect]) -> None:
    def row(effect: ParameterEffect) -> list[str]:
        best = max(effect.levels, key=lambda level: level.effect - level.error)
        ends = [best.value] if best.upto is None else [best.value, best.upto]
        values = " to ".join(settings.cell(effect.name, end) for end in ends)
        return [one_line(effect.name), f"{effect.importance:.0%}", values]

    if effects:
        terminal.heading("What mattered")
        terminal.table(["parameter", "share of the differences", "best on average"], map(row, effects))


def _confirmation(terminal: Terminal, confirmation: Confirmation) -> None:
    entries = (*confirmation.finalists, confirmation.baseline)
    metrics = _metric_names([entry.intervals for entry in entries])
    baseline = "defaults" if confirmation.against_defaults else "runner-up"

    def row(entry: Contestant) -> list[str]:
        return [
            f"{entry.sequence}{f' ({baseline})' if entry is confirmation.baseline else ''}",
            number(entry.score.mean if entry.score else None),
            interval(entry.difference, "+") if entry.difference else "",
            *_means(entry.intervals, metrics),
        ]

    terminal.heading(f"On {count(confirmation.examples, 'held-out example')}")
    terminal.table(["trial", "score", "gain (interval)", *metrics], map(row, entries), fit=True)
    terminal.heading(f"Verdict: {confirmation.verdict.replace('_', ' ')}", _COLOURS[confirmation.verdict])
    terminal.say(confirmation.summary)


def _recommend(terminal: Terminal, result: OptimizationResult, space: SearchSpace | None) -> int | None:
    """Returns the sequence of the trial that it names."""
    best, confirmation = result.best_trial, result.confirmation
    defaults: Candidate | None = next((t.candidate for t in result.trials if t.is_defaults), None)
    chosen: TrialSummary | Contestant | None = best
    title = "Best settings so far, not confirmed"
    if confirmation:
        baseline, winner = confirmation.baseline, confirmation.winner
        defaults = baseline.candidate if confirmation.against_defaults else None
        if winner is None and best and best.is_defaults and baseline.problem is None:
            winner = baseline  # it led the search, and nothing beat it afterwards
        chosen = winner or confirmation.challenger
        title = "Winning settings" if winner else "Best settings found, not proved better"
        title = "Keep the defaults" if defaults and winner is baseline else title
    if chosen is None:
        return None
    terminal.heading(f"{title} (trial {chosen.sequence})")
    terminal.say(settings.block(chosen.candidate, defaults, space))
    return chosen.sequence


def _next_steps(study: AnyRow, result: OptimizationResult, chosen: int | None) -> dict[str, list[str]]:
    short, steps = study.id[:SHORT_ID], {}
    local = "plan" in notes_of(study)
    if local and result.study_status is StudyStatus.RUNNING:
        steps["To continue"] = ["resume", short]
    elif not result.confirmation and (study.confirmation or (result.best_trial and not local)):
        steps["To confirm"] = ["resume" if local else "confirm", short]
    if chosen is not None:
        steps["Its worst answers"] = ["show", short, "--trial", str(chosen)]
    return steps | {"A report to share": ["report", short]}


def _metric_names(measured: Sequence[Mapping[str, Interval]]) -> list[str]:
    """The evaluators' first. Usage that is zero throughout says nothing."""
    names = sorted({name for intervals in measured for name in intervals})
    used = {name for intervals in measured for name in intervals if intervals[name].mean}
    usage = ["cost", "tokens", "latency_ms"]
    return [name for name in names if name not in usage] + [name for name in usage if name in used]


def _means(intervals: Mapping[str, Interval], metrics: Sequence[str]) -> list[str]:
    return [amount(name, intervals[name].mean if name in intervals else None) for name in metrics]
