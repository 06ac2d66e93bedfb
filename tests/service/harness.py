"""A small tunable, and a client that checks every response against our description and the contract."""

import asyncio
import functools
import time
import uuid
from pathlib import Path

import jsonschema
import yaml
from langchain_core.runnables import RunnableLambda

from tunarag import (
    Categorical,
    EvaluationDataset,
    IntegerRange,
    LangChainAdapter,
    MetricEvaluator,
    Objective,
    ObjectiveTerm,
    RetryPolicy,
    SearchSpace,
    Tunable,
    UsageRecord,
)
from tunarag.metering import current_meter
from tunarag_service.api import responses

MARKER = "zq-marker-77"
CONFIG = {"top_k": 3, "style": "brief"}
CONTRACT = Path(__file__).parents[3] / "shared" / "spec" / "traigent-hybrid-openapi.yaml"
SHAPES = {
    "execute": (responses.ExecuteResponse, "ExecuteResponse"),
    "evaluate": (responses.EvaluateResponse, "EvaluateResponse"),
    "capabilities": (responses.Capabilities, "ServiceCapabilities"),
    "config-space": (responses.ConfigSpace, "ConfigSpaceResponse"),
    "benchmarks": (responses.Benchmarks, "BenchmarksResponse"),
    "health": (responses.Health, "HealthCheckResponse"),
    "keep-alive": (responses.KeepAlive, "KeepAliveResponse"),
}


def ids(count, start=0):
    return [f"q{number:02}" for number in range(start, start + count)]


def questions(count=60, held_out=2):
    return EvaluationDataset.from_records(
        {
            "id": name,
            "question": f"{MARKER} {name}",
            "answer": f"{MARKER} {name}".upper(),
            "split": "optimize" if number < count else "test",
        }
        for number, name in enumerate(ids(count + held_out))
    )


class Pipeline:
    """Answers right when `top_k` is 3 or more. `faults` maps an example's id to what it raises, in turn."""

    def __init__(self, seconds=0.0, cost=0.01, faults=None, output=None):
        self.seconds, self.cost, self.faults, self.output = seconds, cost, faults or {}, output
        self.calls, self.configs = [], []
        self.in_flight = self.most_in_flight = 0
        self.open = asyncio.Event()
        self.open.set()

    async def answer(self, given, config):
        name = given["question"].split()[-1]
        self.calls.append(name)
        self.configs.append(config["configurable"])
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await self.open.wait()
            await asyncio.sleep(self.seconds)
        finally:
            self.in_flight -= 1
        if self.cost is not None:
            current_meter().add(UsageRecord("model", 40, 5, self.cost))
        if self.faults.get(name):
            raise self.faults[name].pop(0)
        answer = given["question"].upper() if config["configurable"].get("top_k", 3) >= 3 else "unsure"
        return self.output(answer) if self.output else answer


def exact(output, example):
    return float((output["answer"] if isinstance(output, dict) else output) == example.reference_answer)


class _Adapter(LangChainAdapter):
    def fingerprint(self):
        return {"identity": self.identity}  # what the pipeline records of its calls is no change to it


def tunable(pipeline=None, *, identity="v1", **changes):
    parts = {
        "id": "rag",
        "adapter": _Adapter(RunnableLambda((pipeline or Pipeline()).answer), identity=identity),
        "space": SearchSpace({"top_k": IntegerRange(1, 10), "style": Categorical(("brief", "long"))}),
        "dataset": questions(),
        "evaluators": [MetricEvaluator("accuracy", exact)],
        "objective": Objective((ObjectiveTerm("accuracy"),)),
        "retry_policy": RetryPolicy(base_delay_seconds=0),
    }
    return Tunable(**parts | changes)


def execute_body(examples, **fields):
    items = [{"example_id": each} if isinstance(each, str) else each for each in examples]
    options = {
        name: fields.pop(name)
        for name in ("parallelism", "fail_fast", "timeout_per_item_ms")
        if name in fields
    }
    body = {"request_id": str(uuid.uuid4()), "tunable_id": "rag", "config": CONFIG, "examples": items}
    return body | {"batch_options": options} | fields


def evaluate_body(items, **fields):
    """`items` may be an execute's response."""
    if isinstance(items, dict):
        fields = {"execution_id": items["execution_id"], **fields}
        items = [
            {key: each.get(key) for key in ("example_id", "output_id", "output")} for each in items["outputs"]
        ]
    return {"request_id": str(uuid.uuid4()), "tunable_id": "rag", "evaluations": items, **fields}


class Api:
    def __init__(self, client, store):
        self.client, self.store = client, store

    async def send(self, name, body=None, base="", **options):
        url = f"{base}/traigent/v1/{name}"
        response = await self.client.request("GET" if body is None else "POST", url, json=body, **options)
        check_shape(name, response)
        return response

    async def ok(self, name, body=None, **options):
        response = await self.send(name, body, **options)
        assert response.status_code == 200, response.text
        return response.json()

    async def refused(self, name, body=None, **options):
        """The status and the error's code, then its message."""
        response = await self.send(name, body, **options)
        error = response.json()["error"]
        return (response.status_code, error["code"]), error["message"]

    async def execute(self, examples, **fields):
        return await self.ok("execute", execute_body(examples, **fields))

    async def evaluate(self, items, **fields):
        return await self.ok("evaluate", evaluate_body(items, **fields))

    def rows(self, sql):
        return self.store.database.read(lambda connection: connection.exec_driver_sql(sql).all())


def check_shape(name, response):
    model, theirs = (
        SHAPES[name] if response.status_code == 200 else (responses.ErrorResponse, "ErrorResponse")
    )
    model.model_validate_json(response.content, strict=True)
    if CONTRACT.exists():
        _validator(theirs).validate(response.json())


@functools.cache
def _contract():
    return _with_nulls(yaml.load(CONTRACT.read_text(), yaml.CSafeLoader)["components"])


@functools.cache
def _validator(name):
    return jsonschema.Draft4Validator({"$ref": f"#/components/schemas/{name}", "components": _contract()})


def _with_nulls(node):
    """OpenAPI 3.0's `nullable`, in JSON Schema's terms."""
    if not isinstance(node, dict):
        return [_with_nulls(item) for item in node] if isinstance(node, list) else node
    plain = {key: _with_nulls(value) for key, value in node.items()}
    return {"anyOf": [plain, {"type": "null"}]} if node.get("nullable") else plain


async def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.005)
