"""The cells and tables of a report."""

import numpy as np
import pandas as pd
from scipy import stats

# With fewer pairs, Wilcoxon's test cannot give a p below 0.05.
_LEAST_RANKED_PAIRS = 6


def number(value: float, digits: int = 3, sign: str = "") -> str:
    return "" if np.isnan(value) else f"{value:{sign}z.{digits}f}"


def spread(values: pd.Series, digits: int = 3) -> str:
    """The mean, and the deviation if there are several values."""
    parts = [values.mean(), values.std()] if values.count() > 1 else [values.mean()]
    return " ± ".join(number(x, digits) for x in parts)


def beside(ours: str, theirs: float | None, digits: int = 3) -> str:
    """Our figure, and the paper's in brackets."""
    return ours if theirs is None or np.isnan(theirs) else f"{ours} [{theirs:.{digits}f}]"


def paired(first: pd.Series, second: pd.Series, digits: int = 3) -> str:
    """The mean difference, how often it is above, at and below 0, and a two-sided p."""
    gaps = (first - second).dropna().round(digits + 1)
    notes = ["/".join(str((np.sign(gaps) == sign).sum()) for sign in (1, 0, -1))]
    if gaps.nunique() > 1:
        ranked = len(gaps) >= _LEAST_RANKED_PAIRS
        p = (stats.wilcoxon(gaps) if ranked else stats.ttest_1samp(gaps, 0)).pvalue
        notes.append(f"p = {p:.2f}" if p >= 0.01 else "p < 0.01")
    return f"{number(gaps.mean(), digits, '+')} ({', '.join(notes)})"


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
