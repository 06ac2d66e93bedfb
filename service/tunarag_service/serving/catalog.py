"""A tunable's benchmarks, and the ids that their examples go by."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tunarag.contracts import Dataset
from tunarag.datasets.example import DatasetSplit
from tunarag.datasets.keyed import KeyedExample, load_examples
from tunarag.serialization import content_hash
from tunarag.threads import in_thread

MAX_ID = 256  # the contract's limits
MAX_EXAMPLES = 100_000


@dataclass(eq=False, slots=True)
class Benchmark:
    id: str
    version: str
    examples: Sequence[KeyedExample]
    """The optimize split. Held-out examples are neither listed nor run."""
    ids: list[str] = field(default_factory=list)
    """What they go by, in the dataset's order."""
    study_id: str | None = None
    """None until the first request."""


@dataclass(frozen=True, slots=True)
class Entry:
    example: KeyedExample
    benchmark: Benchmark


class Catalog:
    """A request names no benchmark, so an id must be enough to find an example.

    An id that means different examples in two benchmarks is listed as `benchmark/id`. An example that
    several share belongs to the largest. Raises `ValueError` for what the contract cannot list.
    """

    def __init__(self, benchmarks: list[Benchmark]) -> None:
        self.benchmarks = benchmarks
        self.entries: dict[str, Entry] = {}
        meanings: dict[str, set[str]] = defaultdict(set)
        for benchmark in benchmarks:
            if not 1 <= len(benchmark.examples) <= MAX_EXAMPLES:
                raise ValueError(
                    f"benchmark {benchmark.id!r} has {len(benchmark.examples)} examples in its optimize "
                    f"split, and Traigent takes 1 to {MAX_EXAMPLES}"
                )
            for example in benchmark.examples:
                meanings[example.id].add(example.key)
        for benchmark in sorted(benchmarks, key=lambda benchmark: -len(benchmark.examples)):
            for example in benchmark.examples:
                name = example.id if len(meanings[example.id]) == 1 else f"{benchmark.id}/{example.id}"
                if len(name) > MAX_ID:
                    raise ValueError(f"an example's id in {benchmark.id!r} is over {MAX_ID} characters")
                if self.entries.setdefault(name, Entry(example, benchmark)).example.key != example.key:
                    raise ValueError(f"two examples would go by the id {name!r}")
                benchmark.ids.append(name)

    def benchmark_of(self, example_id: str) -> Benchmark:
        """An example that is not local is filed under the first."""
        entry = self.entries.get(example_id)
        return entry.benchmark if entry else self.benchmarks[0]


async def load_catalog(datasets: Mapping[str, Dataset]) -> Catalog:
    benchmarks = []
    for name, dataset in datasets.items():
        examples = [each for each in await load_examples(dataset) if each.split is DatasetSplit.OPTIMIZE]
        content = [str(dataset.version), [[example.id, example.key] for example in examples]]
        benchmarks.append(Benchmark(name, await in_thread(content_hash, content), examples))
    return await in_thread(Catalog, benchmarks)
