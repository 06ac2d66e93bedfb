"""From the real SDK to a real model: compares the tokens that the SDK was told with the server's own count.

    llama-server -m MODEL.gguf --host 127.0.0.1 --port 18410 --metrics --no-cache-prompt
    python -m benchmarks.real_model http://127.0.0.1:18410

Nothing else may use that server meanwhile. This file is also the app that is served.
"""

import json
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import httpx
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI

import tunarag as tr
from tests.support import staging
from tests.support.server import Server

CAPITALS = {"France": "Paris", "Peru": "Lima", "Japan": "Tokyo", "Kenya": "Nairobi"}


def build(candidate):
    facts = [f"The capital of {country} is {city}." for country, city in CAPITALS.items()]
    context = " ".join(facts[: candidate.parameters["facts"]])
    model = ChatOpenAI(
        model="local",
        base_url=f"{os.environ['MODEL_URL']}/v1",
        api_key="unused",
        temperature=0,
        max_tokens=24,
        streaming=candidate.parameters["streaming"],
        stream_usage=True,
    )
    return ChatPromptTemplate([("human", context + "\n{question}")]) | model | StrOutputParser()


app = tr.Tunable(
    id="capitals",
    adapter=tr.LangChainAdapter(factory=build),
    space=tr.SearchSpace({"facts": tr.Categorical((1, 4)), "streaming": tr.Categorical((False, True))}),
    dataset=tr.EvaluationDataset.from_records(
        [
            {"query": f"What is the capital of {name}?", "reference_answer": city}
            for name, city in CAPITALS.items()
        ]
    ),
    evaluators=[tr.Contains(name="accuracy")],
    objective=tr.Objective((tr.ObjectiveTerm("accuracy"),)),
)


def counted_by(url):
    text = httpx.get(f"{url}/metrics").raise_for_status().text
    names = {"tokens_input": "prompt_tokens_total", "tokens_output": "tokens_predicted_total"}
    return Counter(
        {ours: int(re.search(rf"^llamacpp:{name} (\d+)", text, re.M)[1]) for ours, name in names.items()}
    )


def main(url, folder):
    before = counted_by(url)
    with (
        Server(folder, __file__, env={"MODEL_URL": url}) as server,
        staging.sdk(folder, server.url, 4, batch=4),
    ):
        pass
    reported = Counter()
    for exchange in staging.records(folder / "exchanges.jsonl"):
        for output in json.loads(exchange["response"]).get("outputs", ()):
            reported.update({name: output[name] for name in before})
    counted = counted_by(url) - before
    print(f"result: {staging.records(folder / 'rounds.jsonl')}")
    print(f"told to the SDK: {dict(reported)}\ncounted by the model's server: {dict(counted)}")
    assert reported and reported == counted


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(sys.argv[1], Path(name))
