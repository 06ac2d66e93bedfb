"""A real study in which every text is markup, and ways to read its pages."""

import html
import re

from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda
from starlette.applications import Starlette
from starlette.testclient import TestClient

import tunarag as tr
from tunarag.metering import current_meter
from tunarag_service.dashboard.access import Access
from tunarag_service.dashboard.routes import add_dashboard

TOKEN = "ui-token-81d3"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
MARKUP = "'\"></script><script>window.ran=1</script><img src=x onerror=window.ran=1>{{7*7}}"
METRIC = f"right{MARKUP}"
STYLE = f"style{MARKUP}"


async def answer(given, config):
    """`k` of 2 or more gets most questions right, but loses question 0. Question 5 fails with `k` of 1."""
    k, number = config["configurable"]["k"], int(given["question"].split()[1])
    current_meter().add(tr.UsageRecord("model", 100 * k, 10, 0.001 * k))
    if (k, number) == (1, 5):
        raise ValueError(f"secret-message {MARKUP}")
    right = number < 4 if k == 1 else 0 < number < 12 + k or number >= 20
    document = Document(f"secret-document {MARKUP}", metadata={"source": f"source{MARKUP}"})
    return {"answer": f"secret-answer {'right' if right else 'wrong'} {MARKUP}", "documents": [document]}


def questions(numbers):
    return tr.EvaluationDataset.from_records(
        {
            "id": f"q{number:02}{MARKUP}",
            "query": f"secret-question {number} {MARKUP}",
            "reference_answer": f"secret-reference {MARKUP}",
            "relevant_document_ids": [f"source{MARKUP}"],
        }
        for number in numbers
    )


class InOrder:
    def __init__(self):
        self.space = tr.SearchSpace({"k": tr.IntegerRange(1, 3), STYLE: tr.Categorical((MARKUP, "plain"))})
        self.suggested = 0

    def fingerprint(self):
        return "in order"

    async def suggest(self):
        self.suggested += 1
        return tr.Candidate({"k": self.suggested, STYLE: MARKUP if self.suggested > 1 else "plain"})

    async def observe(self, candidate, metrics, usage):
        pass


def run_study(store):
    """Trial 0 is the defaults, with 4 of 16 right. Trials 1 and 2 get 13 and 14, and 2 is confirmed."""
    optimizer = tr.Optimizer(
        adapter=tr.LangChainAdapter(RunnableLambda(answer), identity="v1"),
        strategy=InOrder(),
        evaluators=[tr.MetricEvaluator(METRIC, lambda output, example: float(" right " in output["answer"]))],
        objective=tr.Objective((tr.ObjectiveTerm(METRIC),)),
        defaults={"k": 1, STYLE: "plain"},
        stop_conditions=[tr.MaxTrials(3)],
        store=store,
    )
    result = optimizer.optimize(questions(range(16)), study_name=f"Support bot {MARKUP}")
    return optimizer.confirm(questions(range(20, 32)), study_id=result.study_id, finalists=1)


def dashboard(store, access=None):
    app = Starlette()
    add_dashboard(app, store.database, access or Access(TOKEN))
    return app


class Reader:
    def __init__(self, store):
        self.client = TestClient(dashboard(store), headers=BEARER)

    def html(self, path, status=200):
        response = self.client.get(path if path.startswith("/ui") else f"/ui{path}")
        assert response.status_code == status, response.text
        return response.text

    def text(self, path, status=200):
        return text_of(self.html(path, status))


def text_of(page):
    main = page.partition("<main")[2].partition(">")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


def links(page):
    return [html.unescape(link) for link in re.findall(r'<a [^>]*?href="([^"]*)"', page)]
