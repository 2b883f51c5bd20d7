"""A rising curve from a linear head's score to the target, where that beats a line.

Many targets level off: a capped remaining life, a share, an amount that is often zero.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.optimize import lsq_linear

from sk_nrsde._files.records import record
from sk_nrsde._linear_memory.ridge import Ridge, RidgeProblem

_PIECES = 6
_LEAST_SAMPLES = 200
_MOST_ERROR_LEFT = 0.97  # of the squares, in cross-validation


@record("link")
class Link(NamedTuple):
    """Straight pieces for each output, of which the first and the last have no end."""

    knots: ndarray  # (outputs, pieces - 1)
    coefficients: ndarray  # (outputs, 1 + pieces): the value at the first knot, and the slopes

    def __call__(self, scores: ndarray) -> ndarray:
        each = zip(scores.T, self.knots, self.coefficients, strict=True)
        return np.column_stack([_pieces(x, knots) @ own for x, knots, own in each])


def fit_link(head: Ridge, problem: RidgeProblem) -> Link | None:
    """Fit a link to the head's held-out scores, or return None if no output gains."""
    if len(head.rows) < _LEAST_SAMPLES:
        return None
    root = np.sqrt(problem.weight[head.rows])
    knots = np.quantile(head.held_out, np.arange(1, _PIECES) / _PIECES, axis=0).T
    coefficients = np.column_stack([knots[:, 0], np.ones((len(knots), _PIECES))])
    bends = False
    for n, (scores, targets) in enumerate(
        zip(head.held_out.T, problem.targets[head.rows].T, strict=True)
    ):
        design = _pieces(scores, knots[n]) * root[:, None]
        wanted = targets * root
        folds = (head.folds == fold for fold in np.unique(head.folds))
        errors = [design[x] @ _rising(design[~x], wanted[~x]) - wanted[x] for x in folds]
        plain = np.square(scores * root - wanted).sum()
        if np.square(np.concatenate(errors)).sum() < _MOST_ERROR_LEFT * plain:
            coefficients[n] = _rising(design, wanted)
            bends = True
    return Link(knots, coefficients) if bends else None


def _pieces(scores: ndarray, knots: ndarray) -> ndarray:
    """A column of ones, and how far each score goes along each piece."""
    inside = scores[:, None].clip(np.append(-np.inf, knots), np.append(knots, np.inf))
    return np.insert(inside - np.append(knots[0], knots), 0, 1, axis=1)


def _rising(design: ndarray, targets: ndarray) -> ndarray:
    least = np.append(-np.inf, np.zeros(_PIECES))
    return lsq_linear(design, targets, (least, np.inf), method="bvls").x
