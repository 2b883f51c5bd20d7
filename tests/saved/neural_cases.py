"""Hard cases for all that format 3 added: the blend, the channel stage, waits and survival.

The data come from formulas, and like the questions they never change.
"""

import numpy as np
import pandas as pd

import sk_nrsde
from tests.saved.hard_cases import SHORT, Case, normal, uniform, with_gaps
from tests.saved.rich_cases import (
    LEVELS,
    numbers_with_spread,
    panel,
    until,
    ventilation,
    ventilation_table,
)


def loads():
    """Load that rises in cold and in heat, and has a rush at weekends."""
    shape = 3, 330
    heat = 3 * np.sin(np.arange(330) / 9) + 2 * normal(*shape, stream=1)
    rush = 8 * (np.arange(330) % 7 > 4)
    load = 50 + 5 * np.abs(heat) + rush + normal(*shape, stream=2)
    y = panel(with_gaps(load, 0.05)[..., None], ["load"])
    return until(y, 289), panel(heat[..., None], ["heat"])


def of_loads(model, y, X):
    return [
        model.predict_quantiles([1, 2, 7, 20, 40], X, alpha=LEVELS).loc[[0]],
        model.predict_components([1, 7], X).loc[[1]],
        model.anomaly_scores(y.loc[[2]].tail(3).fillna(70), X),
    ]


def chaos():
    """The logistic map, whose next value no linear model can tell."""
    x = np.full(400, 0.3)
    for t in range(1, 400):  # Rounded, so that every machine has the same orbit.
        x[t] = round(3.9 * x[t - 1] * (1 - x[t - 1]), 6)
    return (pd.Series(x + 0.01 * normal(400)),)


def of_chaos(model, y):
    return [
        model.predict_quantiles([1, 2, 6], alpha=LEVELS),
        model.sample_paths([1, 2, 3], 8, random_state=0),
        model.score_samples(y[-12:]),
    ]


def meters():
    """Readings that share their shocks and have one error code, beside their running total."""
    use = 20 + 3 * normal(1, 60, stream=1) + normal(6, 60, stream=2)
    values = np.stack([use, (use - 17).clip(min=0).cumsum(axis=1)], axis=2)
    values[2, 57, 0] = -9999
    return (panel(values, ["use", "total"]),)


def of_meters(model, y):
    falling = y.loc[[0]] * [1, -1]
    return [
        model.sample_paths([1, 5], 4, random_state=0),
        model.sample_paths([1, 5], 4, y=falling, random_state=0),
        model.predict_quantiles([1, 5], alpha=LEVELS).loc[[2]],
    ]


def stays(table=None, **options):
    """Records that start at hour 0 and end at hour 30, whenever their values came."""
    table = ventilation_table() if table is None else table
    kinds = {"static": ["age", "unit"], "categorical": "mode", "events": "dose"}
    options = {"origin": 0, "until": 30, "target": "alarm", "per_time": True} | options
    return sk_nrsde.from_long(table, "bed", "hour", **kinds, **options)


def of_waits(model, X, _):
    """Before the first value, between values, long after the last, and in a far longer record."""
    table = ventilation_table().head(96)
    long = stays(table.assign(bed=0, hour=np.arange(1, 97.0), age=50, unit="medical"), until=96)[0]
    return [model.predict_proba_path(X.head(3), at=[0, 7.3, 29, 55]), model.predict_proba(long)]


def of_wild_values(model, X, _):
    table = ventilation_table().head(24)
    table.loc[[3, 15], "pulse"] = -9999, 260
    wild = stays(table, origin=None, until=None)[0]
    return [model.predict_proba(X.head(8)), model.predict_proba(wild), model.embed(X.head(2))]


def uneven_noise():
    """The noise of the target grows with the second channel."""
    X = normal(300, 2, 8).cumsum(axis=2)
    return X, X[:, 0, -1] + np.exp(X[:, 1, -1].clip(-3, 3) / 2) * normal(300, stream=1)


def two_causes():
    X = stays(until=None)[0]
    risky = np.arange(40) % 2
    times = 26 + 30 * uniform(40, stream=11) / (1 + 2 * risky)
    causes = np.digitize(uniform(40, stream=12), [0.2, 0.7])
    return X, pd.DataFrame({"event": causes, "time": times})


def incidences(model, X, _):
    return [
        model.predict_cumulative_incidence(X.head(4), [28, 35, 45], at=10),
        model.predict_time(X.head(4), quantile=0.3),
        model.predict(X.head(4)),
    ]


AUTO = {"max_epochs": "auto"}
BLENDED = SHORT | AUTO | {"width": 16, "itd_masks": 8}
CASES = {
    "blend": Case("LatentSDEForecaster", BLENDED, loads, of_loads),
    "stepwise": Case("LatentSDEForecaster", BLENDED, chaos, of_chaos),
    "shocks-and-totals": Case(
        "LatentSDEForecaster", SHORT | {"latent_state": "modes", "itd": False}, meters, of_meters
    ),
    "waits": Case("NeuralCDEClassifier", AUTO, stays, of_waits),
    "channel-stage": Case("NeuralODEClassifier", AUTO, ventilation, of_wild_values),
    "deviation": Case("NeuralCDERegressor", AUTO, uneven_noise, numbers_with_spread),
    "competing-risks": Case("NeuralDESurvival", AUTO, two_causes, incidences),
}
PICKLED = ("blend",)


def feed(stream, rows):
    table = ventilation_table()
    for row in rows:
        stream.update(0.4 * row, table.loc[row, ["pulse", "lactate", "mode", "dose"]])
    return stream


def paused_stream(model):
    return feed(model.stream(static={"age": 61, "unit": "medical"}), range(45))


def resumed(stream):
    """The curve of a `paused_stream`, after a late value and some more rows."""
    stream.update(16.1, {"pulse": 131})
    return np.ravel(feed(stream, range(45, 55)).predict_survival_function([28, 35, 45]))
