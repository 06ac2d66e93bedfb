"""What `tunarag check` prints."""

from tunarag.engine.allotment import Allotment, Plan
from tunarag.engine.rehearsal import Rehearsal
from tunarag.errors import ConfigurationError
from tunarag.tunable import Tunable
from tunarag_service.cli.formats import counted, duration, money
from tunarag_service.cli.samples import score_of, show_sample, show_tracebacks, values_of
from tunarag_service.cli.terminal import Terminal


def show_samples(terminal: Terminal, tunable: Tunable, rehearsal: Rehearsal) -> None:
    """Raises if one failed, or if none has a score."""
    objective, total = tunable.objective, len(rehearsal.samples)
    for number, detail in enumerate(rehearsal.samples, 1):
        terminal.heading(f"Sample {number} of {total}, example {detail.sample.example_id}")
        show_sample(terminal, detail, objective, whole=False)
    if failed := [detail for detail in rehearsal.samples if detail.failures]:
        show_tracebacks(terminal, failed[0])
        raise ConfigurationError(
            f"{len(failed)} of {counted(total, 'sample')} failed ({failed[0].sample.error})"
        )
    if all(score_of(detail.sample, objective) is None for detail in rehearsal.samples):
        values = values_of(rehearsal.samples[0].sample)
        lacking = ", ".join(term.metric for term in objective.terms if values.get(term.metric) is None)
        raise ConfigurationError(f"no sample has a score, since the objective's {lacking} has no value")


def show_forecast(
    terminal: Terminal, tunable: Tunable, rehearsal: Rehearsal, allotment: Allotment, plan: Plan, slots: int
) -> None:
    samples, cost, seconds = plan.max_samples or 0, rehearsal.sample_cost, rehearsal.sample_seconds or 0.0
    if cost is not None:
        price = f"about {money(cost * samples)} ({money(cost)} a sample)" if cost else "free"
    elif rehearsal.unpriced:
        price = f"unknown: give the adapter prices= for {', '.join(rehearsal.unpriced)}"
    else:
        price = "unknown: no model call was seen; give the adapter a usage_mapper, or free=True"
    serial = seconds * samples
    times = f"{duration(serial)} with one call at a time"
    if slots > 1:
        times = f"from {duration(serial / min(slots, samples))} with {slots} calls at once to {times}"
    size = tunable.space.size()
    rows = [
        ["examples", f"{len(allotment.searched):,} to search on, {len(allotment.held_out or ()):,} held out"],
        [
            "space",
            ", ".join(
                [counted(len(tunable.space.parameters), "parameter")]
                + ([counted(size, "candidate")] if size else [])
            ),
        ],
        ["cost", price],
        ["time", times],
    ]
    if tunable.adapter.has_factory:
        fee = "" if rehearsal.build_cost == 0 else f" and {money(rehearsal.build_cost)}"
        rows.append(["building", f"also {duration(rehearsal.build_seconds)}{fee} for each candidate tried"])
    terminal.heading(f"A study of {counted(samples, 'sample')}")
    terminal.table(None, rows)
    if allotment.obstacle:
        terminal.warn(f"The winner will not be confirmed: {allotment.obstacle}.")
    elif tunable.defaults is None:
        terminal.warn("The tunable has no defaults, so the winner can only be compared with the runner-up.")
