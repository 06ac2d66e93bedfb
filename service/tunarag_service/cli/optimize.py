"""`tunarag optimize`."""

import os
from typing import Annotated

from typer import Option

from tunarag_service.cli import flags
from tunarag_service.cli.arguments import App, Dask, Db, Demo, chosen_app


def optimize(
    app: App = None,
    demo: Demo = False,
    max_samples: flags.MaxSamples = None,
    max_cost: flags.MaxCost = None,
    max_minutes: flags.MaxMinutes = None,
    tunable: flags.TunableId = None,
    benchmark: flags.Benchmark = None,
    name: Annotated[str | None, Option(help="The study's name. Default: the tunable's id.")] = None,
    seed: flags.Seed = None,
    concurrency: flags.Concurrency = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Reuse no sample of another study.")] = False,
    dask: Dask = None,
    db: Db = None,
    json: flags.Json = False,
) -> None:
    """Find the best settings, and confirm them on held-out questions.

    The limits are for the search and the confirmation together. With none, it runs 1,000 samples.
    """
    limits = flags.limits(max_samples, max_cost, max_minutes)
    from tunarag_service.cli.driver import Driver
    from tunarag_service.cli.launch import Launch
    from tunarag_service.cli.terminal import Terminal
    from tunarag_service.cli.workspace import Workspace

    terminal = Terminal(json_only=json)
    launch = Launch(chosen_app(app, demo), tunable, os.getcwd(), concurrency, dask, reuse=not no_cache)
    loaded = launch.load()
    with Workspace(db, create=True) as workspace:
        Driver(terminal, workspace, launch, loaded).drive(
            lambda tuner: tuner.atune(seed=seed, benchmark=benchmark, study_name=name, **limits)
        )
