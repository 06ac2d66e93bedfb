import pytest
from langchain_core.runnables import RunnableLambda

import tunarag as tr
from tests.support.studies import optimizer, questions


@pytest.mark.parametrize(
    ("name", "form"),
    [("api_key", "{}"), ("api_key", '"{}"\\'), ("database", "postgresql://app:{}@db/rag")],
)
def test_a_credential_among_the_choices_stays_off_disk_even_if_the_output_repeats_it(tmp_path, name, form):
    choices = [form.format(password) for password in ("swordfish1", "swordfish2")]
    store, cache = tr.SQLiteStore(tmp_path / "studies.db"), tr.SQLiteCache(tmp_path / "cache.db")
    study = optimizer(
        tr.LangChainAdapter(RunnableLambda(lambda inputs, config: {"used": config["configurable"][name]})),
        strategy=tr.GridSearch(tr.SearchSpace({name: tr.Categorical(choices)})),
        evaluators=[tr.MetricEvaluator("quality", lambda output, example: choices.index(output["used"]))],
        store=store,
        cache=cache,
    )
    result = study.optimize(questions(2), study_name="test")
    loaded = study.resume(questions(2), study_id=result.study_id)
    store.close()
    cache.close()

    assert result.best_candidate == loaded.best_candidate == tr.Candidate({name: choices[1]})
    assert "swordfish" not in result.to_json()
    assert not any(b"swordfish" in path.read_bytes() for path in tmp_path.iterdir())
