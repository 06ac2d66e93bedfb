import datetime
import zipfile

import openpyxl
import pytest

from tunarag import DatasetError, EvaluationDataset


@pytest.fixture
def path(tmp_path):
    return tmp_path / "questions.xlsx"


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def rewrite(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in data for data in members.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data.replace(old, new))


def test_a_sheet_gives_the_same_dataset_as_its_csv(path, tmp_path):
    book = workbook(
        ["Support questions"],
        [],
        [None, "ID", "Question", "Answer", "year"],
        [None, 7, "Share?", 0.15, 2020],
        [None, 8, "When?", datetime.datetime(2024, 3, 4)],
        [None, 9, "Sum?", 0.1 + 0.2],
        [None, 10, "Two_x000D_\nlines?", True],
    )
    book.active["B4"].number_format, book.active["D4"].number_format = "000", "0%"
    book.create_sheet("Notes", 0).append(["Read me"])
    book.save(path)
    (tmp_path / "same.csv").write_text(
        'id,question,answer,year\n007,Share?,15%,2020\n8,When?,2024-03-04,\n9,Sum?,0.3,\n10,"Two\nlines?",TRUE,'
    )
    assert (
        EvaluationDataset.from_file(path).examples
        == EvaluationDataset.from_csv(tmp_path / "same.csv").examples
    )


def test_a_merged_cell_belongs_to_each_of_its_rows(path):
    book = workbook(["question", "answer"], ["a", "shared"], ["b"], ["c"])
    book.active.merge_cells("B2:B3")
    book.save(path)
    assert [example.reference_answer for example in EvaluationDataset.from_file(path)] == [
        "shared",
        "shared",
        None,
    ]


def test_a_formula_gives_its_stored_result_or_an_error(path):
    workbook(["question", "answer"], ["a", "plain"], ["b", "=1+1"]).save(path)
    with pytest.raises(DatasetError, match="row 3: cell B3 is a formula with no stored result"):
        EvaluationDataset.from_file(path)
    with zipfile.ZipFile(path) as archive:
        empty = b"<v />" if b"<v />" in archive.read("xl/worksheets/sheet1.xml") else b"<v></v>"
    rewrite(path, empty, b"<v>2</v>")
    assert EvaluationDataset.from_file(path).examples[1].reference_answer == "2"


def test_an_error_cell_is_refused(path):
    workbook(["question", "answer"], ["a", "#N/A"]).save(path)
    with pytest.raises(DatasetError, match="cell B2 shows the error #N/A"):
        EvaluationDataset.from_file(path)


def test_wrongly_stated_dimensions_lose_no_row(path):
    workbook(["question", "answer"], ["a", "b"], ["c", "d"]).save(path)
    rewrite(path, b'ref="A1:B3"', b'ref="A1:A2"')
    assert [example.reference_answer for example in EvaluationDataset.from_file(path)] == ["b", "d"]


def test_two_sheets_of_questions_need_a_choice(path):
    book = workbook(["question"], ["a"])
    book.copy_worksheet(book.active)["A2"] = "b"
    book.save(path)
    with pytest.raises(DatasetError, match="'Sheet' and 'Sheet Copy'"):
        EvaluationDataset.from_file(path)
    assert EvaluationDataset.from_excel(path, sheet="Sheet Copy").examples[0].query == "b"
    with pytest.raises(DatasetError, match="has no sheet 'Other'"):
        EvaluationDataset.from_excel(path, sheet="Other")


def test_a_damaged_or_inflating_file_is_refused(path, monkeypatch):
    path.write_text("question\na")
    with pytest.raises(DatasetError, match="not a readable"):
        EvaluationDataset.from_file(path)
    workbook(["question"], *[["a" * 30_000 + str(i)] for i in range(40)]).save(path)
    monkeypatch.setattr("tunarag.datasets.files.MAX_FILE_BYTES", 2**20)
    assert path.stat().st_size < 2**20
    with pytest.raises(DatasetError, match="limit of 1 MiB"):
        EvaluationDataset.from_file(path)
