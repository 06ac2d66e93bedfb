"""Each page's template and what goes into it. These block, so they run off the event loop."""

from typing import Any

from starlette.datastructures import QueryParams

from tunarag.analysis.verdict import Confirmation
from tunarag.storage import browsing
from tunarag.storage.database import Database
from tunarag.storage.details import StudyDetails
from tunarag.storage.studies import AnyRow
from tunarag_service.dashboard.comparison import Comparison, both_ran, complete_pair, latest_on, worst_first
from tunarag_service.dashboard.content import Shown
from tunarag_service.dashboard.overview import metric_names, overview
from tunarag_service.dashboard.paging import Page
from tunarag_service.dashboard.snapshots import NotFound, Snapshot, Snapshots, identity, state_of

View = tuple[str, dict[str, Any]]

_ROWS = 25
_TRIALS = 15


class Pages:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._snapshots = Snapshots(database)

    def studies(self, query: QueryParams) -> View:
        search, database = query.get("q", "").strip()[:200], self._database
        page = Page.of(database.read(lambda c: browsing.count_studies(c, search)), query.get("page"), _ROWS)
        rows = database.read(lambda c: browsing.newest_studies(c, search, page.part, database.leases.now))
        studies = [(row, state_of(row), _confirmation(row)) for row in rows]
        return "studies.html", {"studies": studies, "search": search, "page": page, "database": database.name}

    def study(self, query: QueryParams, study_id: str) -> View:
        study = self._snapshots.of(study_id)
        return "study.html", overview(study, Page.of(len(study.result.trials), query.get("page"), _TRIALS))

    def errors(self, query: QueryParams, study_id: str) -> View:
        study = self._snapshots.of(study_id)
        page = Page.of(study.total("errors"), query.get("page"), _ROWS)
        samples = self._latest(study, None, page, only_errors=True)
        return "errors.html", {"study": study, "page": page, "samples": samples}

    def trial(self, query: QueryParams, study_id: str, sequence: str) -> View:
        study = self._snapshots.of(study_id)
        trial = study.trial(_sequence(sequence))
        number, scoring = trial.sequence, study.scoring_of(trial)
        worst = worst_first(scoring, number).tolist() if scoring else []
        tabs = {
            "worst": len(worst),
            "latest": study.total("samples", number),
            "errors": study.total("errors", number),
            "held_out": study.total("samples", number, held_out=True),
        }
        tab = _chosen(query, tabs, "worst" if tabs["worst"] else "latest")
        page = Page.of(tabs[tab], query.get("page"), _ROWS)
        if tab == "worst" and scoring:
            samples = latest_on(study, number, [identity(scoring, example) for example in worst[page.part]])
        else:
            only = {"only_errors": tab == "errors", "only_held_out": tab == "held_out"}
            samples = self._latest(study, trial.id, page, **only)
        summary = study.summary(number)
        return "trial.html", {
            "study": study,
            "trial": trial,
            "summary": summary,
            "metrics": metric_names(study, [summary]) if summary else [],
            "tabs": tabs,
            "tab": tab,
            "page": page,
            "samples": samples,
        }

    def compare(self, query: QueryParams, study_id: str) -> View:
        study = self._snapshots.of(study_id)
        chosen = [study.trial(_sequence(text)).sequence for text in query.getlist("trial")]
        prefer_held_out = query.get("on") != "search"  # those examples did not choose the trials
        pair = subject, baseline = complete_pair(study, chosen, prefer_held_out=prefer_held_out)
        held_out = prefer_held_out and both_ran(study, pair, held_out=True)
        comparison = Comparison.of(study.scoring(held_out=held_out), baseline, subject)
        context: dict[str, Any] = {
            "study": study,
            "pair": [study.trial(number) for number in pair],
            "held_out": held_out,
            "either": both_ran(study, pair, held_out=True),
            "comparison": comparison,
        }
        if comparison:
            groups = comparison.groups()
            tabs = {name: len(places) for name, places in groups.items()}
            tab = _chosen(query, tabs, "all")
            page = Page.of(tabs[tab], query.get("page"), _ROWS)
            places = groups[tab][page.part]
            sides = [
                latest_on(study, n, comparison.identities(places), held_out=held_out) for n in pair[::-1]
            ]
            rows = list(zip(comparison.changes[places].tolist(), *sides, strict=True))
            context |= {"groups": groups, "tabs": tabs, "tab": tab, "page": page, "rows": rows}
        return "compare.html", context

    def sample(self, query: QueryParams, sample_id: str) -> View:
        database = self._database
        try:
            row = database.read(lambda c: browsing.sample_row(c, sample_id))
            study = database.read(lambda c: browsing.study_row(c, row.study_id, database.leases.now))
        except KeyError:
            raise NotFound("There is no such sample in this database.") from None
        failures = database.read(lambda c: browsing.scoring_failures(c, sample_id))
        return "sample.html", {
            "row": study,
            "sample": Shown.of(row, study.details and StudyDetails.from_data(study.details).objective),
            "failures": [row.failure, *failures] if row.failure else failures,
        }

    def _latest(self, study: Snapshot, trial_id: str | None, page: Page, **only: bool) -> list[Shown]:
        rows = self._database.read(
            lambda c: browsing.latest_samples(c, study.row.id, trial_id, page.part, **only)
        )
        return [Shown.of(row, study.objective) for row in rows]


def _confirmation(study: AnyRow) -> Confirmation | None:
    outcome = (study.confirmation or {}).get("outcome")
    return Confirmation.from_data(outcome, {}) if outcome else None


def _chosen(query: QueryParams, tabs: dict[str, int], usual: str) -> str:
    return query["show"] if query.get("show") in tabs else usual


def _sequence(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise NotFound("A trial goes by its number.") from None
