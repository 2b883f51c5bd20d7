"""The sizes that are timed, and how."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

Sides = Mapping[str, Callable[[], Any]]


class Workload(NamedTuple):
    batch: int
    steps: int
    channels: int  # time included
    hidden: int
    width: int


WORKLOADS = {
    "S": Workload(32, 150, 2, 32, 64),
    "M": Workload(32, 100, 7, 32, 64),
    "L": Workload(64, 160, 21, 64, 64),
}


def random_walks(size: Workload) -> tuple[torch.Tensor, torch.Tensor]:
    grid = torch.linspace(0, 1, size.steps + 1)
    noise = torch.randn(size.batch, size.steps + 1, size.channels - 1)
    return grid.expand(size.batch, -1), noise.cumsum(1) / size.steps**0.5


def labelled_walks(size: Workload, batches: int) -> tuple[np.ndarray, np.ndarray]:
    """(series, channels, time) walks, and whether each ends above 0."""
    X = random_walks(size._replace(batch=batches * size.batch))[1].mT.numpy()
    return X, (X[:, 0, -1] > 0).astype(np.int64)


def median_seconds(
    sides: Sides,
    rounds: int,
    calls: int = 1,
    warm: bool = True,
) -> dict[str, float]:
    """Alternate the sides, so that a slow spell of the machine falls on all of them.

    If `warm`, a further call at the start of each turn refills the CPU's caches.
    """
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            if warm:
                side()
            for _ in range(calls):
                start = time.perf_counter()
                side()
                seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def print_table(columns: list[str], rows: Iterable[list[Any]]) -> None:
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for row in rows:
        cells = (f"{x:.{2 if x < 3 else 1}f}" if isinstance(x, float) else x for x in row)
        print(f"| {' | '.join(cells)} |", flush=True)
