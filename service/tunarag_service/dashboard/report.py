"""A study as one HTML file that loads nothing."""

from tunarag.storage.store import SQLiteStore
from tunarag_service.dashboard.overview import overview
from tunarag_service.dashboard.paging import Page
from tunarag_service.dashboard.rendering import render
from tunarag_service.dashboard.snapshots import Snapshot


def html_report(store: SQLiteStore, study_id: str) -> str:
    """Settings and numbers, with no question, answer or exception message. Save it as UTF-8.

    Raises `KeyError` for an unknown study.
    """
    study = Snapshot.read(store.database, study_id)
    trials = len(study.result.trials)
    return render("study.html", base=None, **overview(study, Page.of(trials, None, max(trials, 1))))
