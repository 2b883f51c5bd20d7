"""Random panels of the kinds that users bring, and what any forecast of them must satisfy.

    python -m tests.forecasting.random_panels

checks 200 of them with default settings. The tests check the first few, with a short fit.
"""

import warnings

import numpy as np
from scipy.signal import lfilter

from sk_nrsde import LatentSDEForecaster

HORIZON = 12


def _series(rng, kind, length):
    t, noise = np.arange(length), rng.standard_t(rng.choice([3, 30]), length)
    wave = np.sin(2 * np.pi * (t / 12 + rng.random()))
    return {
        "walk": lambda: rng.normal(0, 30) + noise.cumsum(),
        "reverting": lambda: rng.normal(0, 5) + lfilter([1], [1, -rng.uniform(-0.5, 0.95)], noise),
        "trend": lambda: rng.normal(0, 30) + rng.normal() * t + noise,
        "season": lambda: 50 + rng.uniform(0, 20) * wave + noise,
        "growth": lambda: np.exp(rng.normal(0.01, 0.02) * t + 0.1 * wave + 0.05 * noise.cumsum()),
        "counts": lambda: rng.poisson(rng.choice([0.1, 1, 20]), length).astype(float),
        "steps": lambda: (rng.random(length) < 0.05).cumsum() + 5.0,
        "constant": lambda: np.full(length, rng.choice([0, 70.1])),
    }[kind]()


def random_panel(seed):
    """A list of (channels, time) series."""
    rng = np.random.default_rng(seed)
    kinds = ["walk", "reverting", "trend", "season", "growth", "counts", "steps", "constant"]
    usual = rng.choice(kinds, rng.choice([1, 1, 2, 3]))
    units, mixed = 10 ** rng.uniform(-6, 9, len(usual)), rng.choice([0, 0, 0.4])
    longest, scatter = rng.choice([6, 20, 60, 150]), rng.choice([0, 0, 0.5, 2])
    missing, outliers = rng.choice([0, 0, 0.2, 0.6]), rng.choice([0, 0, 0.02])
    panel = []
    for n in range(rng.choice([1, 3, 20, 60])):
        length = rng.integers(1, longest + 1) if n else longest
        own = [rng.choice(kinds) if rng.random() < mixed else x for x in usual]
        y = np.array([_series(rng, kind, length) for kind in own])
        y *= np.where(rng.random(y.shape) < outliers, 10, 1)
        y *= units[:, None] * 10 ** rng.normal(0, scatter)
        gaps = rng.random(y.shape) < missing
        gaps[:, : 1 if n else 3] = False
        panel.append(np.where(gaps, np.nan, y))
    return panel


def faults(seed, **params):
    """What is wrong with the forecasts of that panel, in words."""
    panel = random_panel(seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("error")
        warnings.filterwarnings("ignore", "Channel .* has the lone value")
        model = LatentSDEForecaster(horizon=HORIZON, random_state=seed, **params).fit(panel)
        means = model.predict(panel)
        ends = model.predict_interval(panel, coverage=0.9).to_numpy()
    ends = ends.reshape(len(panel), HORIZON, -1, 2).swapaxes(1, 2)
    if not (np.isfinite(means).all() and np.isfinite(ends).all()):
        return ["not finite"]
    found = []
    for n, series in enumerate(panel):
        for channel, y in enumerate(series):
            y, (low, high) = y[~np.isnan(y)], ends[n, channel].T
            where, size = f"series {n}, channel {channel}", np.abs(y).max()
            moves = np.count_nonzero(np.diff(y))
            if moves and len(y) > 2 and np.ptp(np.diff(y)) > 1e-9 * size and (high <= low).any():
                found.append(f"{where}: an interval has no width")
            # A history of a few values may be overruled by the panel's.
            if moves < 5:
                size = max(np.nanmax(np.abs(x[channel])) for x in panel)
            if (ratio := np.abs(means[n, channel]).max() / max(size, 1e-300)) > 10:
                found.append(f"{where}: the mean is {ratio:.3g} times the largest value")
            if (ratio := np.abs([low, high]).max() / max(size, 1e-300)) > 30:
                found.append(f"{where}: an interval reaches {ratio:.3g} times the largest value")
    return found


if __name__ == "__main__":
    failed = {seed: found for seed in range(200) if (found := faults(seed))}
    print(f"{len(failed)} of 200 panels have faults.", *failed.items(), sep="\n")
    raise SystemExit(bool(failed))
