"""How often the warning of shifted input sounds: on ordinary test data, and on other units."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sk_nrsde import from_long
from sk_nrsde._data.convert import Layout, to_panel
from studies import sources
from studies.harness import Row, Study, grid
from studies.tables import markdown

_MOST_ALONE = 200
_COMPETITIONS = ["M1 monthly", "M3 monthly", "M3 yearly", "Tourism quarterly", "M4 hourly"]


def _halves(X: Any) -> tuple[Any, Any]:
    return X[::2], X[1::2]


def _mortality(folder: Path) -> tuple[Any, Any]:
    rows = sources.stays(folder)[0]
    static = ["Age", "Gender", "Height", "ICUType"]
    return _halves(from_long(rows, "id", "Time", "Parameter", "Value", static=static))


def _air(folder: Path) -> tuple[Any, Any]:
    """The first year of a station, and each later week."""
    table = sources.air(folder, sources.station_names(folder)[0])
    year = min(365 * 24, len(table) // 2)
    return [table[:year]], [table[n : n + 168] for n in range(year, len(table), 168)]


RECORDS: dict[str, Callable[[Path], tuple[Any, Any]]] = {
    "PhysioNet 2012": _mortality,
    "PhysioNet 2019": lambda folder: _halves(sources.sepsis(folder)[0]),
    "C-MAPSS": lambda folder: sources.engines(folder)[:2],
    "Speech": lambda folder: _halves(sources.speech(folder)[0]),
    "Beijing": _air,
    "Call centre": lambda folder: _halves(sources.call_totals(folder)),
}


def _split(folder: Path, name: str) -> tuple[Any, Any]:
    if name in RECORDS:
        return RECORDS[name](folder)
    if name in _COMPETITIONS:
        past, future = sources.competition(folder, name)
        return past, list(future)
    return sources.archive(folder, name, "TRAIN")[0], sources.archive(folder, name, "TEST")[0]


def _warns(X: Any, layout: Layout) -> bool:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        to_panel(X, layout)
    return any("Check the unit" in str(x.message) for x in caught)


def _times(X: Sequence[Any], factor: float) -> Any:
    if not isinstance(X, pd.DataFrame):
        return [factor * x for x in X]
    pulse = X["HR"].astype(object).map(lambda cell: factor * cell)
    return X.assign(HR=pulse.astype(X["HR"].dtype))


def score(folder: Path, name: str, seed: int) -> Row:
    train, test = _split(folder, name)
    layout = to_panel(train).layout
    some = np.random.default_rng(seed).permutation(len(test))[:_MOST_ALONE]
    return {
        "whole": int(_warns(test, layout)),
        "series": len(some),
        "alone": sum(_warns(test[n : n + 1], layout) for n in some),
        "shifted": int(_warns(_times(test[:_MOST_ALONE], 1000), layout)),
    }


def cases(folder: Path) -> list[Row]:
    archives = *sources.archive_names(folder), *sources.further_names(folder)
    return grid(name=[*archives, *RECORDS, *_COMPETITIONS])


def report(runs: pd.DataFrame) -> str:
    rows = {
        "A test set as it is": (len(runs), runs["whole"].sum()),
        "One test series alone": (runs["series"].sum(), runs["alone"].sum()),
        "A test set times 1,000": (len(runs), runs["shifted"].sum()),
    }
    return markdown(
        {
            k: {"Calls": f"{x[0]:,}", "Warnings": f"{x[1]:,}", "Share": f"{x[1] / x[0]:.4f}"}
            for k, x in rows.items()
        },
        "Input",
    )


STUDIES = {"shifts": Study(score, cases, report, seeds=1)}
