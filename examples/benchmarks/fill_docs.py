"""Rewrite the tables in the docs from the CSVs in `results`.

A page marks a table's place with ``<!-- study NAME -->`` and ``<!-- end -->``, and that of a
paper's verdicts with ``<!-- claims PAPER -->``.
"""

import re
from pathlib import Path

import pandas as pd
from studies import STUDIES
from studies.claims import verdicts
from studies.harness import read_runs

RESULTS = Path(__file__).parent / "results"
PAGES = sorted(Path(__file__).parents[2].glob("docs/**/*.md"))
PLACE = re.compile(r"<!-- (study|claims) (\S+) -->.*?<!-- end -->", re.S)


def runs(study: str) -> pd.DataFrame:
    return read_runs(RESULTS / f"{study}.csv")


def filled(text: str) -> str:
    def table(place: re.Match) -> str:
        kind, name = place.groups()
        report = STUDIES[name].report(runs(name)) if kind == "study" else verdicts(name, runs)
        return f"<!-- {kind} {name} -->\n{report}\n<!-- end -->"

    return PLACE.sub(table, text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text("utf-8")), "utf-8")
