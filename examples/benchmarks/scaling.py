"""Measure how the time and memory of fit and predict grow with the job. Needs Linux.

Each job is a long table of four channels with 30% missing. It is converted, trained on for two
epochs with no cap on the steps, and predicted, in a new process.

    python examples/benchmarks/scaling.py
"""

import argparse
import multiprocessing
import time

import numpy as np
import pandas as pd
from memory import mebibytes

from sk_nrsde import NeuralCDEClassifier, from_long


def jobs(series: int, length: int) -> dict[str, tuple[list[int], bool]]:
    """The length of each series, and whether all share their times."""
    return {
        f"{series:,} series of {length} rows": ([length] * series, True),
        "Ten times the series": ([length] * series * 10, True),
        "Ten times the length": ([length * 10] * series, True),
        "One series 100 times as long": ([length * 100] + [length] * (series - 1), True),
        f"{series * 100:,} series of {length // 10} rows": ([length // 10] * series * 100, True),
        "No time shared by two series": ([length] * series, False),
    }


def long_table(lengths: list[int], shared: bool) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    ids = pd.Series(np.repeat(np.arange(len(lengths)), lengths))
    values = np.where(rng.random((len(ids), 4)) < 0.3, np.nan, rng.normal(size=(len(ids), 4)))
    times = ids.groupby(ids).cumcount() + (0 if shared else rng.random(len(ids)))
    return pd.DataFrame(values, columns=list("abcd")).assign(id=ids, time=times, label=ids % 2)


def fit_and_predict(table: pd.DataFrame) -> None:
    X, y = from_long(table, "id", "time", target="label")
    classifier = NeuralCDEClassifier(hidden_size=32, max_steps=None, max_epochs=2, device="cpu")
    classifier.fit(X, y).predict(X)


def seconds_and_peak(lengths: list[int], shared: bool) -> np.ndarray:
    fit_and_predict(long_table([5] * 8, shared))  # Loads the libraries.
    table = long_table(lengths, shared)
    before = mebibytes("VmRSS")
    start = time.perf_counter()
    fit_and_predict(table)
    return np.array([time.perf_counter() - start, mebibytes("VmHWM") - before])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, default=1000)
    parser.add_argument("--length", type=int, default=100)
    args = parser.parse_args()

    print("| Job | Rows | Time | Peak memory |\n|---|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        usual = None
        for name, job in jobs(args.series, args.length).items():
            cost = np.array([sum(job[0]), *pool.apply(seconds_and_peak, job)])
            if usual is None:
                usual = cost
                print(f"| {name} | {cost[0]:,.0f} | {cost[1]:.1f} s | {cost[2]:.0f} MiB |")
            else:
                print(f"| {name} | {' | '.join(f'{x:.1f} x' for x in cost / usual)} |", flush=True)


if __name__ == "__main__":
    main()
