"""The docs show what the kept CSVs hold."""

import pytest
from fill_docs import PAGES, PLACE, RESULTS, filled
from studies import STUDIES
from studies.harness import read_runs


def test_every_study_stands_once_in_the_docs():
    places = [x for page in PAGES for x in PLACE.findall(page.read_text("utf-8"))]
    shown = [name for kind, name in places if kind == "study"]
    assert sorted(shown) == sorted(STUDIES)


@pytest.mark.parametrize("name", STUDIES)
def test_a_csv_holds_as_many_rows_for_each_of_the_default_seeds(name):
    rows = read_runs(RESULTS / f"{name}.csv")["seed"].value_counts()
    assert sorted(rows.index) == list(range(STUDIES[name].seeds))
    assert rows.nunique() == 1


def test_the_tables_are_current():
    for page in PAGES:
        text = page.read_text("utf-8")
        assert text == filled(text), "Run examples/benchmarks/fill_docs.py."
