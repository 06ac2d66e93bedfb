import pytest
from langchain_core.runnables import RunnableLambda

import tunarag
from tunarag import Candidate, MetricValue, Secret, SQLiteStore, StudyStatus, TrialStatus, ValueStatus
from tunarag.integrations import MLflowCallback

pytestmark = pytest.mark.filterwarnings("ignore:Not ranked")


@pytest.fixture
def tracking_uri(tmp_path, monkeypatch):
    # The file store starts at once, where the SQL one takes seconds, and is the stricter about names.
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    return (tmp_path / "mlruns").as_uri()


@pytest.fixture
def client(tracking_uri):
    from mlflow import MlflowClient

    return MlflowClient(tracking_uri)


@pytest.fixture
def store():
    with SQLiteStore() as store:
        store.initialize()
        yield store


def run_of(client, study_id):
    (run,) = client.search_runs(["0"], f"tags.`tunarag.study_id` = '{study_id}'")
    return run


def history(client, run, key):
    return sorted((metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, key))


def optimize(store, callback):
    def answer(inputs, config):
        if config["configurable"]["k"] == 2:
            raise ValueError("MARKER")
        return config["configurable"]["k"] / 4

    space = {"k": tunarag.IntegerRange(1, 3), "login": tunarag.Categorical((Secret("MARKER"),))}
    optimizer = tunarag.Optimizer(
        adapter=tunarag.LangChainAdapter(RunnableLambda(answer), free=True),
        strategy=tunarag.GridSearch(tunarag.SearchSpace(space)),
        evaluators=[tunarag.MetricEvaluator("quality", lambda output, example: output)],
        objective=tunarag.Objective((tunarag.ObjectiveTerm("quality"),)),
        store=store,
        callbacks=[callback],
    )
    dataset = tunarag.EvaluationDataset.from_records([{"id": "a", "query": "MARKER?"}])
    return optimizer.optimize(dataset, study_name="support")


def test_a_study_is_one_run_with_a_step_for_each_trial(store, client, tracking_uri):
    callback = MLflowCallback(store, tracking_uri=tracking_uri, tags={"team": "search", "api_key": "MARKER"})
    run = run_of(client, optimize(store, callback).study_id)
    assert (run.info.status, run.info.run_name, run.data.tags["team"]) == ("FINISHED", "support", "search")
    assert history(client, run, "quality") == [(0, 0.25), (2, 0.75)]
    assert history(client, run, "tunarag.trial_failed") == [(0, 0), (1, 1), (2, 0)]
    assert (run.data.params["trial.2.candidate.k"], run.data.tags["trial.1.status"]) == ("3", "failed")
    assert "MARKER" not in repr(run)


def test_a_refusal_by_mlflow_leaves_the_study_whole(store, client):
    result = optimize(store, MLflowCallback(store, client=client, experiment_id="404"))
    assert (result.study_status, result.best_candidate.parameters["k"]) == (StudyStatus.COMPLETED, 3)
    assert "callback.failed" in {event.type for event in store.list_events(result.study_id)}


@pytest.mark.parametrize(
    ("ending", "status"), [(StudyStatus.FAILED, "FAILED"), (StudyStatus.CANCELLED, "KILLED")]
)
async def test_any_name_is_mirrored_and_the_run_ends_as_the_study_did(store, client, ending, status):
    names = ["recall@5", "recall#5", "../up", "a//b", "a/./b/", "精度", "r/5", "x" * 300, "x" * 301]
    study = store.create_study("odd", {})
    store.transition_study(study.id, StudyStatus.RUNNING)
    trial = store.reserve_trial(study.id, Candidate(dict.fromkeys(names, "long " * 2000)))
    store.transition_trial(trial.id, TrialStatus.RUNNING)
    metrics = [MetricValue(name, position) for position, name in enumerate(names)]
    unknown = MetricValue("unknown", None, ValueStatus.UNAVAILABLE)
    store.commit_trial_result(trial.id, status=TrialStatus.SUCCEEDED, metrics=[*metrics, unknown])
    store.transition_study(study.id, ending)

    callback = MLflowCallback(store, client=client)
    for event in store.list_events(study.id):
        await callback.on_event(event)

    run = run_of(client, study.id)
    assert run.info.status == status
    assert len(run.data.params) == len(names)
    del run.data.metrics["tunarag.trial_failed"]
    assert sorted(run.data.metrics.values()) == list(range(len(names)))
