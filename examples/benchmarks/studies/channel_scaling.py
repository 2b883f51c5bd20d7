"""How the cost of `LatentSDEForecaster` grows with the channels."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from memory import mebibytes

from sk_nrsde import LatentSDEForecaster
from studies.harness import Row, Study
from studies.tables import markdown

CHANNEL_COUNTS = (30, 300)
ROWS = 200
UPDATES = 200


def cost(channels: int, rows: int, seed: int, params: Row) -> Row:
    """Of a fit and a forecast, on gappy walks that share three factors."""
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, channels))
    y = (shared + rng.normal(size=shared.shape)).cumsum(axis=0)
    y = pd.DataFrame(np.where(rng.random(y.shape) < 0.2, np.nan, y))
    LatentSDEForecaster(max_epochs=1).fit(y[[0, 1]]).predict(2)  # Loads the kernels.
    before = mebibytes("VmRSS")
    started = time.perf_counter()
    fitted = LatentSDEForecaster(random_state=seed, **params).fit(y)
    fitted.predict(np.arange(12) + 1)
    grown = mebibytes("VmHWM") - before
    return {"Seconds": time.perf_counter() - started, "Peak memory added, MiB": grown}


def costs(_: Path, seed: int, **params: Any) -> list[Row]:
    rows = []
    params = {"max_epochs": UPDATES} | params
    for channels in CHANNEL_COUNTS:
        # A process for each, since a peak cannot be reset.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rows.append(
                {"Channels": channels} | pool.submit(cost, channels, ROWS, seed, params).result()
            )
    return rows


def report(runs: pd.DataFrame) -> str:
    table = runs.groupby("Channels").mean().iloc[:, -2:]
    table.loc["Ratio"] = table.iloc[-1] / table.iloc[0].clip(lower=1e-3)
    return markdown(table, "Channels", 1)


STUDIES = {"channel-scaling": Study(costs, lambda _: [{}], report, seeds=1)}
