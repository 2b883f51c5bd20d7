"""From a ridge head's scores of classes to logits."""

import numpy as np
from numpy import ndarray
from scipy.optimize import minimize
from scipy.special import log_softmax

# Set by cross-validation.
_LEAST_SLOPE, _SLOPE_DEVIATION = 2, 20
_OFFSET_DEVIATION = 1 / 30  # per root of the samples: on a few, free offsets cost accuracy


def calibrated(scores: ndarray, codes: ndarray, weight: ndarray) -> tuple[float, ndarray]:
    """The likeliest slope and offsets, for `scores` of samples that the head has not seen.

    As in Platt's method the targets are softened by about one sample, or a small set that has no
    error would make the model certain.
    """
    samples, classes = scores.shape
    # Held out, the only member of a class says nothing of how well that class is recognised.
    weight, doubt = weight * (np.bincount(codes)[codes] > 1), 1 / (samples + 2)
    targets = ((1 - doubt) * np.eye(classes)[codes] + doubt / classes) * weight[:, None]
    # With that slope, scores of about equal size are probabilities as they stand.
    usual = np.append(classes, np.zeros(classes))
    deviations = np.append(_SLOPE_DEVIATION, np.full(classes, _OFFSET_DEVIATION * samples**0.5))

    def loss(x: ndarray) -> tuple[float, ndarray]:
        logits, away = log_softmax(x[0] * scores + x[1:], axis=1), (x - usual) / deviations
        errors = np.exp(logits) * weight[:, None] - targets
        gradient = np.append(np.vdot(errors, scores), errors.sum(axis=0)) + away / deviations
        return away @ away / 2 - np.vdot(targets, logits), gradient

    bounds = [(_LEAST_SLOPE, None), *[(None, None)] * classes]
    best = minimize(loss, usual, jac=True, bounds=bounds, tol=1e-12).x
    return float(best[0]), best[1:]
