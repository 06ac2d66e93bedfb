"""What `tunarag check` prints."""

from tunarag.engine.allotment import Allotment, Plan
from tunarag.engine.rehearsal import Rehearsal
from tunarag.errors import ConfigurationError
from tunarag.storage.database import Database
from tunarag.tunable import Tunable
from tunarag_service.cli.samples import Detail
from tunarag_service.cli.terminal import Terminal
from tunarag_service.dashboard.formats import count, dollars, duration


def show_samples(terminal: Terminal, tunable: Tunable, rehearsal: Rehearsal, database: Database) -> None:
    """Raises if one failed, or if none has a score."""
    objective, total = tunable.objective, len(rehearsal.sample_ids)
    details = database.read(lambda c: [Detail(c, sample_id, objective) for sample_id in rehearsal.sample_ids])
    for number, detail in enumerate(details, 1):
        terminal.heading(f"Sample {number} of {total}, example {detail.row.example_id}")
        detail.show(terminal, whole=False)
    if failed := [detail for detail in details if detail.failures]:
        failed[0].show_tracebacks(terminal)
        raise ConfigurationError(f"{len(failed)} of {count(total, 'sample')} failed ({failed[0].row.error})")
    if all(detail.shown.score is None for detail in details):
        values = details[0].shown.usage | details[0].shown.scores
        lacking = ", ".join(term.metric for term in objective.terms if values.get(term.metric) is None)
        raise ConfigurationError(f"no sample has a score, since the objective's {lacking} has no value")


def show_forecast(
    terminal: Terminal, tunable: Tunable, rehearsal: Rehearsal, allotment: Allotment, plan: Plan, slots: int
) -> None:
    samples, cost, seconds = plan.max_samples or 0, rehearsal.sample_cost, rehearsal.sample_seconds or 0.0
    if cost is not None:
        price = f"about {dollars(cost * samples)} ({dollars(cost)} a sample)" if cost else "free"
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
                [count(len(tunable.space.parameters), "parameter")]
                + ([count(size, "candidate")] if size else [])
            ),
        ],
        ["cost", price],
        ["time", times],
    ]
    if tunable.adapter.has_factory:
        fee = "" if rehearsal.build_cost == 0 else f" and {dollars(rehearsal.build_cost)}"
        rows.append(["building", f"also {duration(rehearsal.build_seconds)}{fee} for each candidate tried"])
    terminal.heading(f"A study of {count(samples, 'sample')}")
    terminal.table(None, rows)
    if allotment.obstacle:
        terminal.warn(f"The winner will not be confirmed: {allotment.obstacle}.")
    elif tunable.defaults is None:
        terminal.warn("The tunable has no defaults, so the winner can only be compared with the runner-up.")
