"""Times each path of the library and the command line, small and large: python -m benchmarks.paths [TEXT]

Each case runs in a process of its own, with pipelines that do nothing, so the time is all overhead.
"""

import asyncio
import contextlib
import csv
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypedDict

from langchain_core.runnables import RunnableConfig, RunnableLambda

import tunarag as tr

os.environ["RAGAS_DO_NOT_TRACK"] = "true"
CASES: dict[str, Callable[[], None]] = {}


def case(*sizes: Any) -> Callable[[Callable[..., None]], None]:
    def add(function: Callable[..., None]) -> None:
        for size in sizes or [()]:
            arguments = size if isinstance(size, tuple) else (size,)
            name = " ".join([function.__name__, *map(str, arguments)])
            CASES[name] = lambda arguments=arguments: function(*arguments)

    return add


@contextlib.contextmanager
def timed(name: str, items: int = 1) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds = time.perf_counter() - started
    each = f"{seconds / items * 1e6:,.0f} µs" if items > 1 else ""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"| {name} | {seconds:.2f} s | {each} | {peak} MB |", flush=True)


def rows(count: int) -> list[dict[str, str]]:
    return [{"id": f"q{n}", "question": f"What is fact {n}?", "answer": f"fact {n}"} for n in range(count)]


async def echo(inputs: Any, config: RunnableConfig) -> dict[str, str]:
    return {"answer": f"{inputs['question']} {config['configurable']['k'] % 7}"}


def adapter_for(framework: str) -> Any:
    if framework == "langchain":
        return tr.LangChainAdapter(RunnableLambda(echo), free=True)
    if framework == "langgraph":
        from langgraph.graph import StateGraph

        graph = StateGraph(TypedDict("State", {"question": str, "answer": str}))
        return tr.LangGraphAdapter(graph.add_node("echo", echo).set_entry_point("echo").compile(), free=True)
    from google.adk.agents import BaseAgent
    from google.adk.events import Event
    from google.adk.runners import InMemoryRunner

    class Echo(BaseAgent):
        async def _run_async_impl(self, context: Any) -> Any:
            yield Event(author=self.name, content=context.user_content)

    return tr.GoogleADKAdapter(InMemoryRunner(Echo(name="echo")), free=True)


def optimizer(samples: int, **options: Any) -> tr.Optimizer:
    evaluator = options.pop("evaluator", tr.TokenF1())
    strategy = options.pop("strategy", tr.RandomSearch)
    return tr.Optimizer(
        adapter=options.pop("adapter", None) or adapter_for("langchain"),
        strategy=strategy(tr.SearchSpace({"k": tr.IntegerRange(1, 10**6)}), seed=0),
        evaluators=[evaluator],
        objective=tr.Objective((tr.ObjectiveTerm(options.pop("metric", "token_f1")),)),
        stop_conditions=options.pop("stop_conditions", [tr.MaxSamples(samples)]),
        store=options.pop("store", None) or tr.SQLiteStore("studies.db"),
        **options,
    )


def study(name: str, samples: int, examples: int, **options: Any) -> tr.OptimizationResult:
    dataset = tr.EvaluationDataset.from_records(rows(examples))
    optimizer(2, **options).optimize(dataset, study_name="imports that happen on first use")
    with timed(name, samples):
        return optimizer(samples, **options).optimize(dataset, study_name=name)


def command(*words: str) -> None:
    with timed(f"`tunarag {' '.join(words)}`"):
        program = [Path(sys.executable).with_name("tunarag"), *words]
        subprocess.run(
            program, check=True, capture_output=True, env={**os.environ, "TUNARAG_DB_PATH": "studies.db"}
        )


@case()
def start_up() -> None:
    for name, code in [("`python -c pass`", "pass"), ("`import tunarag`", "import tunarag")]:
        with timed(name):
            subprocess.run([sys.executable, "-c", code], check=True)
    for words in ("--help", "init", "check app.py", "optimize app.py", "list", "show", "report"):
        command(*words.split())


@case("langchain", "langgraph", "adk")
def framework(name: str) -> None:
    adapter, dataset = adapter_for(name), tr.EvaluationDataset.from_records(rows(200))
    study(f"{name}: study of 2,000 samples", 2000, 200, adapter=adapter)

    async def bare() -> None:
        candidate = tr.Candidate({"k": 1})
        for example in dataset.examples * 10:
            await adapter.invoke(adapter.build(candidate), candidate, example)

    with timed(f"{name}: the 2,000 calls alone", 2000):
        asyncio.run(bare())


@case((100, 100), (1000, 100), (100, 1000))
def scale(trials: int, examples: int) -> None:
    samples, shape = trials * examples, f"{trials:,} trials of {examples:,}"
    result = study(f"{shape}: optimize", samples, examples)
    dataset = tr.EvaluationDataset.from_records(rows(examples))
    with timed(f"{shape}: JSON and CSV reports"):
        result.write_json("result.json")
        result.write_csv("result.csv")
    command("show")
    command("report")
    store = tr.SQLiteStore("studies.db")
    with timed(f"{shape}: all from the cache", samples):
        again = optimizer(samples, store=store, cache=store, stop_conditions=[tr.MaxTrials(trials)])
        again.optimize(dataset, study_name="again")


@case(10_000, 100_000)
def resume(samples: int) -> None:
    dataset = tr.EvaluationDataset.from_records(rows(1000))

    class PauseNearTheEnd:
        async def on_event(self, event: tr.StudyEvent) -> None:
            if event.type == "trial.reserved" and event.payload["sequence"] == samples // 1000:
                first.pause()

    first = optimizer(samples + 100, callbacks=[PauseNearTheEnd()])
    study_id = first.optimize(dataset, study_name="paused").study_id
    with timed(f"resume and finish after {samples:,} samples"):
        optimizer(samples + 100).resume(dataset, study_id=study_id)
    with timed(f"fork {samples:,} samples and score them anew", samples):
        optimizer(1, evaluator=tr.Contains(), metric="contains").fork(dataset, study_id=study_id)


@case(4000, 40_000)
def adaptive(samples: int) -> None:
    study(f"AdaptiveSearch, {samples:,} samples", samples, 1000, strategy=tr.AdaptiveSearch)


@case()
def ragas() -> None:
    from ragas.metrics.collections import ExactMatch

    judge = tr.RagasEvaluator(
        [ExactMatch()], lambda output, example: {"response": output["answer"], "reference": example.query}
    )
    study("RAGAS ExactMatch: study of 2,000 samples", 2000, 200, evaluator=judge, metric="ragas.exact_match")


@case()
def postgresql() -> None:
    from tests.support.postgres import Postgres

    with Postgres(fsync=True) as server, tr.SQLiteStore(server.new_database()) as store:
        study("PostgreSQL: study of 10,000 samples", 10_000, 200, store=store)


@case(*((kind, count) for kind in ("csv", "jsonl", "xlsx") for count in (10_000, 100_000)))
def load(kind: str, count: int) -> None:
    path, records = Path(f"questions.{kind}"), rows(count)
    table = [list(records[0]), *(list(record.values()) for record in records)]
    if kind == "xlsx":
        from openpyxl import Workbook

        book = Workbook()
        for line in table:
            book.active.append(line)
        book.save(path)
    elif kind == "csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(table)
    else:
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    with timed(f"load {count:,} rows of {kind}", count):
        tr.EvaluationDataset.from_file(path)


def main() -> None:
    if sys.argv[1:2] == ["--case"]:
        warnings.simplefilter("ignore")
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ["TUNARAG_HOME"] = folder
            CASES[sys.argv[2]]()
        return
    print("| path | time | each | peak memory so far |\n| --- | --- | --- | --- |", flush=True)
    for name in CASES:
        if "".join(sys.argv[1:2]) in name:
            subprocess.run([sys.executable, "-m", "benchmarks.paths", "--case", name], check=True)


if __name__ == "__main__":
    main()
