"""Which tunable a command runs, and how. A study keeps this, so that its id is enough to go on with it."""

import contextlib
import dataclasses
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Self

from tunarag.config import Settings
from tunarag.errors import ConfigurationError
from tunarag.execution.cluster import DaskExecutor
from tunarag.storage.studies import AnyRow
from tunarag.tunable import Tunable
from tunarag_service.cli.workspace import notes_of
from tunarag_service.loading import app_reference, load_tunables


@dataclass(frozen=True, slots=True)
class Launch:
    app: str
    tunable: str | None = None
    directory: str | None = None
    """Where it was started, which the app's relative paths and imports depend on."""
    concurrency: int | None = None
    dask: str | None = None
    reuse: bool = True

    @classmethod
    def of(cls, study: AnyRow, app: str | None, concurrency: int | None, dask: str | None) -> Self:
        """As the study was started, but for the arguments that are given."""
        notes = notes_of(study)
        kept = {field.name: notes[field.name] for field in dataclasses.fields(cls) if field.name in notes}
        if app is not None:
            kept |= {"app": app_reference(app), "directory": None}
        if not kept.get("app"):
            raise ConfigurationError(f"study {study.id} does not say which app it ran; give APP after its id")
        given: dict[str, Any] = {"concurrency": concurrency, "dask": dask}
        return cls(**kept | {name: value for name, value in given.items() if value is not None})

    @property
    def settings(self) -> Settings:
        slots = {"concurrency": self.concurrency, "sample_concurrency": 1}
        return Settings.resolve(overrides=slots if self.concurrency else {})

    def load(self) -> Tunable:
        if self.directory and os.path.isdir(self.directory):
            os.chdir(self.directory)
        tunables = load_tunables(self.app)
        found = [tunable for tunable in tunables if self.tunable in (None, tunable.id)]
        if len(found) == 1:
            return found[0]
        ids = ", ".join(tunable.id for tunable in tunables)
        if not found:
            raise ConfigurationError(f"{self.app} has no tunable {self.tunable!r}, only {ids}")
        raise ConfigurationError(
            f"{self.app} has several tunables ({ids}); pick one with --tunable or as APP:name"
        )

    @contextlib.asynccontextmanager
    async def executor(self, tunable: Tunable) -> AsyncIterator[DaskExecutor | None]:
        if not self.dask:
            yield None
            return
        executor = DaskExecutor(tunable.adapter, self.dask)
        try:
            await executor.start()
            yield executor
        finally:
            await executor.close()
