"""The cells and tables of a report."""

import numpy as np
import pandas as pd
from scipy import stats


def number(value: float, digits: int = 3, sign: str = "") -> str:
    return "" if np.isnan(value) else f"{value:{sign}z.{digits}f}"


def spread(values: pd.Series, digits: int = 3) -> str:
    """The mean, and the deviation if there are several values."""
    parts = [values.mean(), values.std()] if values.count() > 1 else [values.mean()]
    return " ± ".join(number(x, digits) for x in parts)


def interval(gaps: pd.Series) -> tuple[float, float]:
    """Student's 95% interval of the mean. One value has none."""
    reach = stats.t.ppf(0.975, gaps.count() - 1) * gaps.sem()
    return gaps.mean() - reach, gaps.mean() + reach


def effect(gaps: pd.Series, name: str = "Mean difference", digits: int = 3) -> dict[str, str]:
    """The cells for the mean of paired differences, and its interval."""
    ends = [number(x, digits, "+") for x in interval(gaps)]
    return {name: number(gaps.mean(), digits, "+"), "95% interval": " to ".join(filter(None, ends))}


def paired(first: pd.Series, second: pd.Series, digits: int = 3) -> dict[str, str]:
    """The `effect` of pairs that are matched by label, and how often `first` is the higher."""
    gaps = (first - second).dropna()
    signs = {"Higher": 1, "Equal": 0, "Lower": -1}
    counts = {k: str((np.sign(gaps.round(digits + 1)) == x).sum()) for k, x in signs.items()}
    return effect(gaps, digits=digits) | counts


def markdown(table: pd.DataFrame | dict, corner: str = "", digits: int = 3) -> str:
    """`table` with its index as the first column. A dict holds the rows, by name."""
    table = pd.DataFrame(list(table.values()), list(table)) if isinstance(table, dict) else table
    cells = table.astype(object).map(lambda x: number(x, digits) if isinstance(x, float) else x)
    rows = [(corner, *table.columns), *cells.itertuples()]
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def summary(runs: pd.DataFrame, by: str, columns: list[str], digits: int = 3) -> str:
    """A table of the `spread` of `columns`, with a row for each value of `by`."""
    groups = runs.groupby(by, sort=False)[columns]
    return markdown(groups.agg(lambda x: spread(x, digits)), by.capitalize())


def paragraphs(*parts: str) -> str:
    return "\n\n".join(parts)
