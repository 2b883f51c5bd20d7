"""Measure the time and memory of from_long as a table grows, from pandas and polars. Needs Linux.

A table lists 20 variables for series of 100 rows, in random order, with text as ids and names, and
datetimes as times. Each job runs in a new process, whose peak includes the table itself.

    python examples/benchmarks/conversion.py
"""

import argparse
import multiprocessing
import time
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from memory import mebibytes

from sk_nrsde import from_long
from sk_nrsde._data.convert import to_panel


def long_table(rows: int, library: str) -> Any:
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "id": pl.Series([f"stay {n}" for n in range(rows // 100)])[
                rng.permutation(rows) // 100
            ],
            "time": np.datetime64("2024-01-01", "ms") + 3_600_000 * rng.integers(48, size=rows),
            "variable": pl.Series([f"test {n}" for n in range(20)])[rng.integers(20, size=rows)],
            "value": rng.normal(size=rows),
        }
    )
    return table if library == "polars" else pd.DataFrame(table.to_pandas())


def measured(rows: int, library: str) -> list[float]:
    """The seconds and the peak in GB after from_long, and after an estimator's reading."""
    table = long_table(rows, library)
    start = time.perf_counter()

    def so_far() -> list[float]:
        return [time.perf_counter() - start, mebibytes("VmHWM") * 2**20 / 1e9]

    X = from_long(table, "id", "time", "variable", "value")
    converted = so_far()
    to_panel(X)
    return converted + so_far()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[10**6, 10**7])
    print("| Library | Rows | `from_long` | Peak | With the estimator's reading | Peak |")
    print("|---" * 6 + "|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for library, rows in product(["pandas", "polars"], parser.parse_args().rows):
            cells = "{:.1f} s | {:.1f} GB | {:.1f} s | {:.1f} GB"
            cells = cells.format(*pool.apply(measured, (rows, library)))
            print(f"| {library} | {rows:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
