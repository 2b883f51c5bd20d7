"""Unusual input for kept files, which reaches the limits that ordinary questions do not.

The answers are those of the release of format 2, and like the questions they never change.
"""

import numpy as np
import pandas as pd

from tests.saved.hard_cases import heavy, normal

LEVELS = [0.001, 0.5, 0.999]


def record(times, channels, level=0.0):
    """One series at those times, in the list that a forecaster takes."""
    return [pd.DataFrame(level + heavy(len(times), channels).clip(-9, 9).cumsum(axis=0), times)]


def default_horizon(model):
    y = pd.Series(60 + normal(14), pd.period_range("2020-01", periods=14, freq="M"))
    return [model.predict([y])]


def gaps_of_many_steps(model):
    y = record([0, 1, 2, 21, 22, 23], 2)
    return [model.score_samples(y, random_state=0), model.predict_quantiles(y, alpha=LEVELS)]


def a_huge_gap(model):
    y = record([0, 1, 400_000, 400_001], 1, level=50)
    return [model.score_samples(y, random_state=0)]


def times_close_together(model):
    y = record([0, 1, 2, 2.0001, 2.0002], 1, level=50)
    return [model.sample_paths([1, 2], 4, y=y, random_state=0)]


def uneven_gaps(model):
    steps = np.array([0.2, 0.4, 1, 2, 3, 5, 8, 14, 30])
    return [model.score_samples([x]) for n in steps for x in record([0, 1, 1 + n], 3)]


def far_ahead(model):
    y = [pd.Series([50, 200, 20, 300.0])]
    return [model.sample_paths([5, 60], 300, y=y, random_state=0).max(axis=0)]


def huge_values(model):
    return [model.predict([pd.Series(1e70 * np.exp(0.1 * normal(8)))])]


def a_series_that_never_moves(model):
    return [model.score_samples([pd.Series(np.append(np.full(9, 3.0), 3.3))])]


def a_level_unlike_the_panels(model):
    y = record([0, 1, 2], 3, level=1e4)
    return [model.score_samples(y), model.predict_var([y[0][:1]])]


QUESTIONS = {
    "format-2/LatentSDEForecaster": [default_horizon],
    "format-1/hard/heavy-tailed-paths": [gaps_of_many_steps],
    "format-2/hard/centred-scales": [a_huge_gap, times_close_together, far_ahead, huge_values],
    "format-1/hard/own-scales": [far_ahead],
    "format-2/hard/unlike-scales": [a_series_that_never_moves, huge_values],
    "format-2/hard/cycles-and-shared-modes": [uneven_gaps, a_level_unlike_the_panels],
}


def answers(model, name):
    return np.concatenate([np.ravel(x) for ask in QUESTIONS[name] for x in ask(model)])
