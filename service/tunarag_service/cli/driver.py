"""Runs a tuner to its end or to a signal, and prints the last screen."""

import asyncio
import contextlib
import dataclasses
import signal
from collections.abc import Awaitable, Callable, Iterator, Sequence

import typer

from tunarag import threads
from tunarag.analysis.result import OptimizationResult
from tunarag.engine.tuning import Tuner
from tunarag.errors import TunaRAGError
from tunarag.tunable import Tunable
from tunarag_service.cli.launch import Launch
from tunarag_service.cli.progress import Display
from tunarag_service.cli.summary import show_study
from tunarag_service.cli.terminal import Terminal
from tunarag_service.cli.workspace import SHORT_ID, Workspace

Work = Callable[[Tuner], Awaitable[OptimizationResult | None]]
_SIGNALS = signal.SIGINT, signal.SIGTERM


class Driver:
    def __init__(self, terminal: Terminal, workspace: Workspace, launch: Launch, tunable: Tunable) -> None:
        self._terminal = terminal
        self._workspace = workspace
        self._launch = launch
        self._tunable = tunable
        self._tuner: Tuner | None = None
        self._signals: list[int] = []

    def drive(self, work: Work, verb: str = "resume", words: Sequence[str] = ()) -> None:
        """`verb` and `words` make the command that continues the work. Raises `typer.Exit` with no winner."""
        terminal, workspace = self._terminal, self._workspace
        try:
            result = threads.run(lambda: self._run(work))
        except TunaRAGError as error:
            if sample_id := error.details.get("sample_id"):
                error.message += f". For the traceback: {workspace.command('show', sample_id)}"
            raise
        if result:
            show_study(terminal, workspace, result, self._tunable.space)
            raise typer.Exit(0 if result.best_trial else 1)
        if progress := self._tuner and self._tuner.progress:
            if terminal.json_only:
                terminal.json(workspace.result(progress.study_id).as_dict())
            command = workspace.command(verb, progress.study_id[:SHORT_ID], *words)
            terminal.note(f"Paused, with every finished sample kept. To continue: {command}")
        else:
            terminal.note("Stopped before the first call.")
        raise typer.Exit(128 + self._signals[0])

    async def _run(self, work: Work) -> OptimizationResult | None:
        launch = self._launch
        async with launch.executor(self._tunable) as executor:
            tuner = self._tuner = Tuner(
                self._tunable,
                self._workspace.store,
                reuse=launch.reuse,
                settings=launch.settings,
                executor=executor,
                notes=dataclasses.asdict(launch),
            )
            working = asyncio.ensure_future(work(tuner))
            showing = asyncio.create_task(Display(self._terminal, tuner).follow())
            with self._pausing(tuner, working):
                await asyncio.wait([working])
            showing.cancel()
            await asyncio.wait([showing])
            return None if working.cancelled() else working.result()

    @contextlib.contextmanager
    def _pausing(self, tuner: Tuner, working: asyncio.Future[OptimizationResult | None]) -> Iterator[None]:
        loop = asyncio.get_running_loop()

        def on_signal(number: int, _: object) -> None:
            self._signals.append(number)
            if len(self._signals) == 1:
                tuner.pause()
                waiting = "Pausing when the calls in flight finish. Press Ctrl-C again to drop them."
                loop.call_soon_threadsafe(self._terminal.note, waiting)
            else:
                loop.call_soon_threadsafe(working.cancel)
                for each in _SIGNALS:  # a third one ends even a process whose pipeline blocks the loop
                    signal.signal(each, signal.SIG_DFL)

        before = [signal.signal(number, on_signal) for number in _SIGNALS]
        try:
            yield
        finally:
            for number, handler in zip(_SIGNALS, before, strict=True):
                signal.signal(number, handler)
