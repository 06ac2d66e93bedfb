"""Mirrors studies to MLflow. The store stays the record; a fault here never changes a study."""

from __future__ import annotations

import hashlib
import json
import os
import re
import threading
from collections.abc import Mapping
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Protocol

from tunarag.errors import MissingOptionalDependencyError
from tunarag.records import StudyEvent, TrialStatus
from tunarag.redaction import redact
from tunarag.threads import in_thread

if TYPE_CHECKING:
    from tunarag.storage.store import SQLiteStore

_RUN_ENDINGS = {"study.completed": "FINISHED", "study.failed": "FAILED", "study.cancelled": "KILLED"}
_TRIAL_ENDINGS = {"trial.succeeded", "trial.failed", "trial.cancelled"}
_LONGEST_KEY = 250
_LONGEST_VALUE = 6_000
# MLflow's file store makes a path of each key, so slashes and dots may not climb out of it or vanish.
_UNFIT_IN_KEY = re.compile(r"[^A-Za-z0-9_ ./-]|(?:^|(?<=/))[./]|/$")


class MLflowClient(Protocol):
    """The part of `mlflow.MlflowClient` that the callback uses."""

    def create_run(self, experiment_id: str, *, tags: dict[str, Any]) -> Any: ...

    def log_metric(self, run_id: str, key: str, value: float, *, step: int | None = None) -> Any: ...

    def log_param(self, run_id: str, key: str, value: Any) -> Any: ...

    def set_tag(self, run_id: str, key: str, value: Any) -> Any: ...

    def set_terminated(self, run_id: str, *, status: str | None = None) -> Any: ...


class MLflowCallback:
    """One MLflow run for each study, with a step for each trial."""

    def __init__(
        self,
        store: SQLiteStore,
        *,
        experiment_id: str = "0",
        tracking_uri: str | None = None,
        tags: Mapping[str, Any] | None = None,
        client: MLflowClient | None = None,
    ) -> None:
        if not str(experiment_id).strip():
            raise ValueError("MLflow experiment id must not be empty")
        if client is None and find_spec("mlflow") is None:
            raise MissingOptionalDependencyError("MLflowCallback", "mlflow")
        self._store = store
        self._experiment_id = str(experiment_id)
        self._tracking_uri = tracking_uri
        self._tags = {_key(name): _text(value) for name, value in redact(tags or {}).items()}
        self._given_client = client
        self._runs: dict[str, str] = {}
        self._mirroring = threading.Lock()

    async def on_event(self, event: StudyEvent) -> None:
        # Each event costs round trips, so those between a trial's start and end are left out.
        if event.type.startswith("study.") or event.type in _TRIAL_ENDINGS:
            await in_thread(self._mirror, event)

    @cached_property
    def _client(self) -> MLflowClient:
        if self._given_client is not None:
            return self._given_client
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient

        return MlflowClient(tracking_uri=self._tracking_uri)

    def _mirror(self, event: StudyEvent) -> None:
        with self._mirroring:
            if event.study_id not in self._runs:
                self._runs[event.study_id] = self._start_run(event.study_id)
            run = self._runs[event.study_id]
            if event.type in _TRIAL_ENDINGS:
                self._log_trial(run, event.payload["trial_id"])
            self._client.set_tag(run, "tunarag.last_event", event.type)
            self._client.set_tag(run, "tunarag.last_event_sequence", event.sequence)
            if event.type in _RUN_ENDINGS:
                self._client.set_terminated(run, status=_RUN_ENDINGS[event.type])

    def _start_run(self, study_id: str) -> str:
        tags = {**self._tags, "tunarag.study_id": study_id, "tunarag.mirror": "event-callback"}
        tags.setdefault("mlflow.runName", self._store.get_study(study_id).name[:_LONGEST_KEY])
        return str(self._client.create_run(self._experiment_id, tags=tags).info.run_id)

    def _log_trial(self, run: str, trial_id: str) -> None:
        trial = self._store.get_trial(trial_id)
        metrics = self._store.list_metrics(trial_id)
        prefix = f"trial.{trial.sequence}"
        self._client.set_tag(run, f"{prefix}.status", trial.status.value)
        for name, value in json.loads(trial.candidate_json).items():
            self._client.log_param(run, _key(f"{prefix}.candidate.{name}"), _text(value))
        for metric in metrics:
            if metric.available and metric.value is not None:
                self._client.log_metric(run, _key(metric.name), metric.value, step=trial.sequence)
        failed = float(trial.status is not TrialStatus.SUCCEEDED)
        self._client.log_metric(run, "tunarag.trial_failed", failed, step=trial.sequence)


def _key(name: str) -> str:
    """A key that MLflow accepts. One that had to change ends in a digest, so that two never merge."""
    fit = _UNFIT_IN_KEY.sub("_", name)
    if name and fit == name and len(name) <= _LONGEST_KEY:
        return name
    suffix = "." + hashlib.sha256(name.encode()).hexdigest()[:12]
    return (fit or "_")[: _LONGEST_KEY - len(suffix)].rstrip("/") + suffix


def _text(value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"), default=str) if isinstance(value, dict | list) else value
    return str(text)[:_LONGEST_VALUE]
