"""Ridge regression with a penalty for each group of columns, at a cost linear in the samples.

scikit-learn's has one penalty, and needs the whole table and a square of one of its sides.
"""

import math
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy import linalg

from sk_nrsde._data.limits import check_size
from sk_nrsde._linear_memory.penalties import FOLDS, SampleBlock, best_variances

_MOST_IN_BASIS = 2000
_MOST_HELD_OUT = 12_000
_MOST_IN_BLOCK = 700
_MOST_BLOCKS = 6
_PIECE = 1000
_INTERCEPT = 5.0  # Its column. A large one is hardly penalised.
_CAUTION = 3  # Set on simulated changes of the data.
_MULTIPLES = (1, 0.25, 4, 16, 64)  # of the penalties, for more samples than they were chosen on


class Group(NamedTuple):
    """Neighbouring columns that share a penalty."""

    size: int
    floor: float  # added to each column's deviation, so that one which hardly varies stays small
    variance: float  # the likely one of the group's effect, as a multiple of the noise's


class RidgeProblem(NamedTuple):
    """The targets and weights to fit, and each sample's one of the `FOLDS`."""

    targets: ndarray  # (samples, outputs)
    weight: ndarray
    folds: ndarray
    may_bend: bool = False  # whether the targets are the outputs themselves, so that a link fits


class Ridge(NamedTuple):
    """A fitted head, and the random samples on which it was cross-validated."""

    mean: ndarray  # of the columns
    deviation: ndarray  # likewise
    basis: ndarray  # (columns, directions)
    centre: ndarray  # of the targets
    solution: ndarray  # for a column of `_INTERCEPT`, and for each direction
    penalty: float
    rows: ndarray  # the positions of the cross-validated samples
    folds: ndarray  # theirs
    design: ndarray  # what multiplies the solution for each
    held_out: ndarray  # its prediction when its fold is left out

    def on_columns(self) -> tuple[ndarray, ndarray]:
        """The coefficients of the table's own columns, and the intercept."""
        coefficients = self.basis @ self.solution[1:]
        return coefficients, self.centre + _INTERCEPT * self.solution[0] - self.mean @ coefficients


def fit_ridge(
    table_of: Callable[[ndarray], ndarray],
    groups: Sequence[Group],
    problem: RidgeProblem,
    rng: np.random.Generator,
    elsewhere: ndarray | float = 0.0,
) -> Ridge:
    """Fit by weighted least squares. `table_of` gives the columns of the samples at some positions.

    The coefficients lie in the span of a random sample's rows. That is exact if it holds all
    samples, and otherwise Nystroem's approximation.

    A column whose deviation `elsewhere` is larger than here gets a smaller coefficient, so that the
    head does little harm there.
    """
    centre = np.average(problem.targets, axis=0, weights=problem.weight)
    root = np.sqrt(problem.weight)
    targets = (problem.targets - centre) * root[:, None]
    folds = problem.folds
    order = rng.permutation(len(root))
    sample = order[:_MOST_IN_BASIS]
    rest = order[_MOST_IN_BASIS:]
    sizes = [group.size for group in groups]
    job = f"The linear memory's head, with {sum(sizes):,} columns,"
    check_size(16 * len(sample) * sum(sizes), job, "Set memory=False")

    # Standardise the columns, so that each group has a total variance of about 1.
    table = table_of(sample)
    parts = [slice(*x) for x in pairwise(np.cumsum([0, *sizes]))]
    mean = table.mean(axis=0)
    deviation = table.std(axis=0)
    floors = np.repeat([group.floor for group in groups], sizes)
    scale = 1 / (np.maximum(deviation, _CAUTION * elsewhere) + floors)
    for part in parts:
        scale[part] /= np.sqrt(1 + np.square(deviation[part] * scale[part]).sum())
    table -= mean
    table *= scale

    # Choose each group's penalty, by cross-validation within blocks of samples.
    def block(own: ndarray, rows: ndarray) -> SampleBlock:
        products = np.stack([x @ x.T for x in (rows[:, n] * root[own, None] for n in parts)])
        return SampleBlock(products, _INTERCEPT * root[own], targets[own], folds[own])

    count = math.ceil(len(sample) / _MOST_IN_BLOCK)
    blocks = list(map(block, np.array_split(sample, count), np.array_split(table, count)))
    further = _pieces(rest, _MOST_IN_BLOCK)[: _MOST_BLOCKS - count]
    blocks += [block(x, (table_of(x) - mean) * scale) for x in further]
    variances = best_variances(blocks, [group.variance for group in groups])
    del blocks

    # Express every sample in an orthogonal basis of the sample's rows.
    spread = np.sqrt(np.repeat(variances, sizes))
    table *= spread
    basis, coordinates = linalg.qr(table.T, mode="economic", overwrite_a=True)
    basis *= (scale * spread)[:, None]
    # This product is the largest of a fit, and its rounding is far below the penalty's effect.
    single = basis.astype(np.float32) if len(rest) else basis
    others = ((x, (table_of(x) - mean).astype(np.float32) @ single) for x in _pieces(rest, _PIECE))

    # Sum each fold's normal equations, and keep the first rows to cross-validate on.
    size = basis.shape[1] + 1
    grams = np.zeros((FOLDS, size, size))
    moments = np.zeros((FOLDS, size, len(centre)))
    rows = order[:_MOST_HELD_OUT]
    design = np.empty((len(rows), size))
    done = 0
    for own, piece in chain([(sample, coordinates.T)], others):
        piece = np.insert(piece.astype(np.float64), 0, _INTERCEPT, axis=1)
        kept = design[done : done + len(own)]
        kept[:] = piece[: len(kept)]
        done += len(own)
        for fold in range(FOLDS):
            inside = folds[own] == fold
            weighted = (piece * root[own, None])[inside]
            grams[fold] += weighted.T @ weighted
            moments[fold] += weighted.T @ targets[own[inside]]

    penalties = _MULTIPLES if count > 1 else _MULTIPLES[:1]
    tried = [_held_out(design, folds[rows], grams, moments, x) for x in penalties]
    best = np.argmin([np.square(x * root[rows, None] - targets[rows]).sum() for x in tried])
    return Ridge(
        mean=mean,
        deviation=deviation,
        basis=basis,
        centre=centre,
        solution=_solved(grams.sum(axis=0), moments.sum(axis=0), penalties[best]),
        penalty=penalties[best],
        rows=rows,
        folds=folds[rows],
        design=design,
        held_out=centre + tried[best],
    )


def _pieces(positions: ndarray, size: int) -> list[ndarray]:
    return [positions[n : n + size] for n in range(0, len(positions), size)]


def _solved(gram: ndarray, moment: ndarray, penalty: float) -> ndarray:
    return linalg.cho_solve(linalg.cho_factor(gram + penalty * np.eye(len(gram))), moment)


def _held_out(
    design: ndarray, folds: ndarray, grams: ndarray, moments: ndarray, penalty: float
) -> ndarray:
    gram = grams.sum(axis=0)
    moment = moments.sum(axis=0)
    each = np.hstack([_solved(gram - grams[n], moment - moments[n], penalty) for n in range(FOLDS)])
    return (design @ each).reshape(len(folds), FOLDS, -1)[np.arange(len(folds)), folds]
