"""The CRPS of a forecaster on the ends of series."""

import numpy as np

from sk_nrsde._data.history import History, Table
from sk_nrsde._forecasting.generative_predictor import GenerativePredictor
from sk_nrsde.metrics import crps


def held_out(table: Table, horizon: int, step: float) -> tuple[Table, Table]:
    """All but each series' last `horizon` steps, and those."""
    late = table.times > table.ends()[table.series] - (horizon - 1e-3) * step
    past = table.where(~late)
    if (short := np.isnan(past.ends()) & ~np.isnan(table.ends())).any():
        raise ValueError(
            f"The history of series {short.argmax()} is too short: nothing is left of it once its "
            f"last horizon={horizon} steps are held out. Lower horizon."
        )
    return past, table.where(late)


def mean_crps(simulator: GenerativePredictor, past: Table, future: Table, n_samples: int) -> float:
    """The mean over the values of `future`, each forecast at its own time."""
    panel, origins = future.placed()
    times, truth = panel.padded()
    truth = np.where(simulator.encoder.known, truth, np.nan).swapaxes(1, 2)
    if np.isnan(truth).all():
        raise ValueError("There is nothing to score: all of the future is missing.")
    origins = np.where(np.isnan(origins), np.nan_to_num(past.ends()), origins)
    total, done = 0.0, 0
    for paths in simulator.forecast(History(past), times + origins[:, None], n_samples, None):
        own, done = truth[done : done + paths.shape[1]], done + paths.shape[1]
        if count := (~np.isnan(own)).sum():
            total += count * crps(own, paths)
    return float(total / (~np.isnan(truth)).sum())
