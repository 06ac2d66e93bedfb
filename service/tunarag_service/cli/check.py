"""`tunarag check`."""

from typing import Annotated

from typer import Option

from tunarag_service.cli import flags
from tunarag_service.cli.arguments import App, Dask, Demo, chosen_app


def check(
    app: App = None,
    demo: Demo = False,
    samples: Annotated[int, Option(min=1, metavar="N", help="How many to run now.")] = 4,
    max_samples: Annotated[
        int | None, Option(min=1, metavar="N", help="The study to estimate. Default: 1,000 samples.")
    ] = None,
    tunable: flags.TunableId = None,
    benchmark: flags.Benchmark = None,
    seed: flags.Seed = None,
    concurrency: flags.Concurrency = None,
    dask: Dask = None,
) -> None:
    """Run a few samples, and estimate a study's cost and time."""
    from tunarag import threads
    from tunarag.engine.allotment import Allotment, Plan, allot, benchmark_of
    from tunarag.engine.rehearsal import Rehearsal, rehearse
    from tunarag.storage.store import SQLiteStore
    from tunarag_service.cli.forecast import show_forecast, show_samples
    from tunarag_service.cli.launch import Launch
    from tunarag_service.cli.terminal import Terminal

    terminal = Terminal()
    launch = Launch(chosen_app(app, demo), tunable, concurrency=concurrency, dask=dask)
    loaded, settings = launch.load(), launch.settings
    plan = Plan(
        benchmark_of(loaded, benchmark), settings.seed if seed is None else seed, max_samples, None, None
    )

    async def run(store: SQLiteStore) -> tuple[Allotment, Rehearsal]:
        allotment = await allot(loaded, plan)
        async with launch.executor(loaded) as executor:
            examples = list(allotment.searched)
            return allotment, await rehearse(loaded, store.database, examples, samples, plan.seed, executor)

    for warning in loaded.warnings:
        terminal.warn(warning)
    with SQLiteStore() as store:  # in memory, since a check is no study
        allotment, rehearsal = threads.run(lambda: run(store))
        show_samples(terminal, loaded, rehearsal, store.database)
    show_forecast(
        terminal, loaded, rehearsal, allotment, plan, settings.concurrency * settings.sample_concurrency
    )
