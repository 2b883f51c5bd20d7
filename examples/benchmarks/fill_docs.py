"""Rewrite the tables in the docs from the CSVs in `results`.

A page marks a table's place with ``<!-- study NAME -->`` and ``<!-- end -->``.
"""

import re
from pathlib import Path

from studies import STUDIES
from studies.harness import read_runs

RESULTS = Path(__file__).parent / "results"
PAGES = sorted(Path(__file__).parents[2].glob("docs/*.md"))
PLACE = re.compile(r"<!-- study (\S+) -->.*?<!-- end -->", re.S)


def filled(text: str) -> str:
    def table(place: re.Match) -> str:
        report = STUDIES[place[1]].report(read_runs(RESULTS / f"{place[1]}.csv"))
        return f"<!-- study {place[1]} -->\n{report}\n<!-- end -->"

    return PLACE.sub(table, text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text("utf-8")), "utf-8")
