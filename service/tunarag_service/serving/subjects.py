"""Works out which output each item of an evaluate request means, and against which example."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tunarag.datasets.keyed import KeyedExample
from tunarag.execution.jobs import Output, Trial
from tunarag.storage.rows import Sample, StoredSample
from tunarag.storage.served import Found, Named, example_contents, look_up
from tunarag_service.serving import inline
from tunarag_service.serving.ledger import digest
from tunarag_service.serving.messages import EvaluateRequest, EvaluationItem
from tunarag_service.serving.refusals import ItemError
from tunarag_service.serving.served import Served


@dataclass(slots=True)
class Subject:
    output: Output
    example: KeyedExample
    study_id: str
    sample: Sample | None = None
    trial: Trial | None = None
    is_default: bool = False
    """A sample of a current study, with its own target. An older study has other evaluators."""


async def find_subjects(served: Served, request: EvaluateRequest) -> list[Subject | ItemError]:
    items, tunable_id = request.evaluations, served.tunable.id
    keys = [
        None if item.output_id or item.output is None else digest([tunable_id, item.output]) for item in items
    ]
    output_ids = [item.output_id for item in items if item.output_id]
    named = Named(request.execution_id, output_ids, list(filter(None, keys)))
    found = await served.database.aread_together(look_up, named)
    execution = found.executions.get(request.execution_id or "")
    if request.execution_id and (execution is None or execution.tunable_id != tunable_id):
        return [ItemError("unknown execution_id for this tunable")] * len(items)

    finder = _Finder(served, found, execution.request_key if execution and any(keys) else None)
    sources = [finder.source(item) for item in items]
    foreign = [
        source.sample.example_key
        for item, source in zip(items, sources, strict=True)
        if source and not finder.local(item.example_id, source.sample)
    ]
    contents = await served.database.aread(lambda c: example_contents(c, foreign)) if foreign else {}
    subjects: list[Subject | ItemError] = []
    for item, source, key in zip(items, sources, keys, strict=True):
        try:
            subjects.append(await finder.subject(item, source, key, contents))
        except ItemError as error:
            subjects.append(error)
    return subjects


class _Finder:
    def __init__(self, served: Served, found: Found, request_key: str | None) -> None:
        self._served = served
        self._found = found
        self._executed: dict[str, list[StoredSample]] = defaultdict(list)
        for stored in found.samples.values() if request_key else ():
            if stored.sample.request_key == request_key:
                self._executed[stored.sample.example_id].append(stored)

    def local(self, example_id: str, sample: Sample | None = None) -> KeyedExample | None:
        """With a sample, only if that ran on this very example."""
        entry = self._served.catalog.entries.get(example_id)
        return (
            entry.example if entry and (sample is None or sample.example_key == entry.example.key) else None
        )

    def source(self, item: EvaluationItem) -> StoredSample | None:
        """The sample that an item names, or for an inline output the one that execute ran for its example."""
        local = self.local(item.example_id)
        ids = item.example_id, local.id if local else ""
        if not item.output_id:
            ran = self._executed.get(ids[0]) or self._executed.get(ids[1])
            return next((each for each in ran if _was_sent(each, item.output)), ran[0]) if ran else None
        stored = self._found.samples.get(item.output_id)
        if stored is None or stored.sample.held_out or stored.sample.example_id not in ids:
            return None
        trial = self._found.trials.get(stored.sample.trial_id)
        return stored if trial and trial.tunable_id == self._served.tunable.id else None

    async def subject(
        self, item: EvaluationItem, source: StoredSample | None, key: str | None, contents: Mapping[str, Any]
    ) -> Subject:
        """`key` is that of an inline output."""
        if item.output_id and not source:
            raise ItemError("unknown output_id for this example and tunable")
        if not (item.output_id or key):
            raise ItemError("no output or output_id; the example probably failed in execute")
        example = self._with_target(item, self._example(item, source.sample if source else None, contents))
        current = await self._served.study_of(self._served.catalog.benchmark_of(item.example_id))
        if source is None or (key and not _was_sent(source, item.output)):
            assert key
            return Subject(Output(key, None, self._found.inline_scores[key], item.output), example, current)
        sample, trial = source.sample, self._found.trials[source.sample.trial_id]
        is_default = trial.study_id == current and example.key == sample.example_key
        output = Output(sample.id, source.body, source.scores)
        return Subject(output, example, trial.study_id, sample, self._served.trial(trial), is_default)

    def _example(
        self, item: EvaluationItem, sample: Sample | None, contents: Mapping[str, Any]
    ) -> KeyedExample:
        if local := self.local(item.example_id, sample):
            return local
        like = self._served.any_example
        if sample:
            key = sample.example_key
            return inline.example_restored(sample.example_id, key, contents.get(key), like)
        if item.target is None:
            raise ItemError("unknown example_id; use the ids from /benchmarks, or send a target")
        return inline.example_for_target(item.example_id, item.target, like)

    def _with_target(self, item: EvaluationItem, base: KeyedExample) -> KeyedExample:
        if item.target_id is None:
            return base if item.target is None else inline.with_target(base, item.target)
        if (other := self.local(item.target_id)) is None:
            raise ItemError("unknown target_id; it must be the id of a local example")
        return base if other is base else inline.with_target_of(base, other)


def _was_sent(stored: StoredSample, output: Any) -> bool:
    """When execute sends an output, the SDK drops its id and sends the output back."""
    return stored.body is not None and inline.sent_output(stored.body) == output
