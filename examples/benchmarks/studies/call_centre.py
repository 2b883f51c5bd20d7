"""Section 4.4 of the NRSDE paper: the calls of a day so far, forecast from noon to midnight."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from studies.generators import make
from studies.harness import Row, Study, grid
from studies.sources import call_totals
from studies.tables import markdown, spread

PROFILE = "The mean day"
MODELS = {"Neural ODE": "Latent ODE", "Neural SDE": "Latent SDE", "NRSDE": "Latent SDE"}
PAPER = {PROFILE: np.nan, "Neural ODE": 809.5, "Neural SDE": 528.7, "NRSDE": 203.7}


def score(folder: Path, model: str, seed: int, **params: Any) -> Row:
    """The days are cut 70/15/15, in the order of time."""
    days = call_totals(folder)
    train, *held = np.split(days, [len(days) * 70 // 100, len(days) * 85 // 100])
    noon = days.shape[2] // 2
    fitted = None if model == PROFILE else make(MODELS[model], seed, **params).fit(train)

    def rmse(part: np.ndarray) -> float:
        if fitted is None:
            usual = train.mean(axis=0)
            forecast = part[..., [noon - 1]] + usual[:, noon:] - usual[:, [noon - 1]]
        else:
            forecast = fitted.sample_paths(noon, 200, part[..., :noon]).mean(axis=0)
        return float(np.sqrt(np.mean((forecast - part[..., noon:]) ** 2)))

    return {"validation": rmse(held[0]), "test": rmse(held[1])}


def errors(runs: pd.DataFrame) -> pd.DataFrame:
    """On the test days, by seed and model, at the setting that is best on the validation days."""
    best = runs.loc[runs.groupby(["model", "seed"], sort=False)["validation"].idxmin()]
    return best.pivot_table("test", "seed", "model", sort=False)


def report(runs: pd.DataFrame) -> str:
    rows = {k: {"RMSE": spread(x, 1), "Paper's RMSE": PAPER[k]} for k, x in errors(runs).items()}
    return markdown(rows, "Model", 1)


_CASES = grid(model=list(PAPER)[:-1]) + grid(model=["NRSDE"], p=[0.1, 0.4], m=[2, 10])
STUDIES = {"nrsde-call-centre": Study(score, lambda _: _CASES, report, seeds=5)}
