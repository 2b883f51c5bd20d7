"""The memory with its head, and how a network's outputs join the head's."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from threadpoolctl import ThreadpoolController

from sk_nrsde._data.panel import Panel
from sk_nrsde._data.stored import Series
from sk_nrsde._files.records import record
from sk_nrsde._linear_memory.bank import MemoryBank
from sk_nrsde._linear_memory.link import Link, fit_link
from sk_nrsde._linear_memory.penalties import FOLDS
from sk_nrsde._linear_memory.random_units import Interactions
from sk_nrsde._linear_memory.ridge import Group, Ridge, RidgeProblem, fit_ridge

# Of the three pools, the summaries, the covariates and the interactions. Set by cross-validation.
_FLOORS = (0.003, 0.003, 0.003, 0.3, 0.3, 1.0)
_VARIANCES = (8, 6, 6, 0.6, 0.6, 0.6)
_SUMMARIES = 3  # the first group that interacts
_SAMPLED_SERIES = 256


@record("blend")
class Blend(NamedTuple):
    """The network's share of an output, and the gain on its departure from its baseline."""

    share: float = 0.0
    gain: float = 1.0
    baseline: ndarray | float = 0.0
    is_measured: bool = False  # whether a `Trial` chose the share

    def of(self, head: ndarray, network: ndarray) -> ndarray:
        """The model's outputs, from those of its parts."""
        network = self.baseline + self.gain * (network - self.baseline)
        return (1 - self.share) * head + self.share * network


class Trial(NamedTuple):
    """A tenth of the series. If the network does not train on them, they can compare the parts."""

    spared: ndarray  # for each series, whether it is one
    rows: ndarray  # the positions of some of them
    outputs: ndarray  # the head's for those, when it had not seen them


@record("linear memory")
@dataclass(frozen=True)
class LinearMemory:
    """A linear head on the columns of a bank, and on interactions of its summaries."""

    bank: MemoryBank
    interactions: Interactions
    coefficients: ndarray
    intercept: ndarray
    calibration: tuple[float, ndarray]  # the slope and offset that turn its scores into outputs
    error: float  # the root mean square of its scores' errors on series that it had not seen
    unexplained: float  # its square, as a share of that of a constant score
    blend: Blend
    link: Link | None = None  # what comes between its scores and the calibration

    @classmethod
    def fit(
        cls,
        bank: MemoryBank,
        series: Series,
        problem: RidgeProblem,
        calibrate: Callable[[Ridge], tuple[Ridge, float, ndarray]],
        rng: np.random.Generator,
        device: torch.device,
    ) -> tuple["LinearMemory", Trial]:
        """Draw the interactions, and fit the head."""
        sample = series.take(rng.permutation(len(series))[:_SAMPLED_SERIES])
        summaries = _summaries(bank, bank.table(sample, device))
        scales = 1 / (summaries.std(axis=0) + _FLOORS[_SUMMARIES])
        interactions = Interactions.draw(summaries, scales, rng)
        with _one_thread():
            head = _head(bank, interactions, series, problem, rng, device)
            head, slope, offset = calibrate(head)
            coefficients, intercept = head.on_columns()
            link = fit_link(head, problem) if problem.may_bend else None

        scores = link(head.held_out) if link else head.held_out
        error = _error(scores, head.rows, problem)
        error_of_constant = _error(head.centre, head.rows, problem)
        memory = cls(
            bank=bank,
            interactions=interactions,
            coefficients=coefficients,
            intercept=intercept,
            calibration=(slope, offset),
            error=error,
            unexplained=(error / error_of_constant) ** 2 if error_of_constant else 0.0,
            blend=Blend(),
            link=link,
        )
        spared = head.halves == FOLDS  # one half of one fold
        inside = spared[head.rows]
        return memory, Trial(spared, head.rows[inside], slope * scores[inside] + offset)

    def continued(
        self,
        series: Series,
        problem: RidgeProblem,
        rng: np.random.Generator,
        device: torch.device,
    ) -> "LinearMemory":
        """Add a head that is fitted to this one's errors, to learn new series and keep the old.

        Any link is dropped, as new targets may lie where it is flat.
        """
        scores = self._scores(self.bank.of_series(series, device), len(series))
        errors = problem._replace(targets=problem.targets - scores)
        with _one_thread():
            head = _head(self.bank, self.interactions, series, errors, rng, device)
            coefficients, intercept = head.on_columns()
        coefficients += self.coefficients
        return replace(
            self, coefficients=coefficients, intercept=self.intercept + intercept, link=None
        )

    def joined(self, network: ndarray, series: Series, device: torch.device) -> ndarray:
        """The model's outputs, from the (..., series, outputs) of the `network`."""
        return self._blended(
            network, self._scores(self.bank.of_series(series, device), len(series))
        )

    def joined_with(self, network: ndarray, table: ndarray) -> ndarray:
        """The model's outputs, from those of the `network` and the bank's `table`."""
        return self._blended(network, self._scores([(np.arange(len(table)), table)], len(table)))

    def joined_at_rows(self, network: ndarray, panel: Panel, device: torch.device) -> ndarray:
        """The model's outputs at each row of `panel`, as if its series ended there, in one pass.

        That needs a bank which fills in no rows, since it would fill them from later ones.
        """
        known = panel.without(self.bank.scaler.unseen)
        owners = panel.owners
        scores = self._scores(self.bank.of_ends(known, device, every_row=True), len(known.times))
        so_far = panel.rows_so_far(self.bank.scaler.unseen)
        outputs = self._blended(network, scores[known.starts[owners] + so_far - 1])
        early = np.flatnonzero(so_far == 0)
        if len(early):
            empty = panel.take(owners[early], np.ones_like(early))
            outputs[early] = self.joined(network[early], empty, device)
        return outputs

    def _scores(self, pieces: Iterable[tuple[ndarray, ndarray]], count: int) -> ndarray:
        scores = np.empty((count, len(self.intercept)))
        with _one_thread():
            for positions, table in pieces:
                scores[positions] = (
                    _extended(self.bank, self.interactions, table) @ self.coefficients
                )
        return scores + self.intercept

    def _blended(self, network: ndarray, scores: ndarray) -> ndarray:
        slope, offset = self.calibration
        return self.blend.of(slope * (self.link(scores) if self.link else scores) + offset, network)


def _head(
    bank: MemoryBank,
    interactions: Interactions,
    series: Series,
    problem: RidgeProblem,
    rng: np.random.Generator,
    device: torch.device,
) -> Ridge:
    def table_of(positions: ndarray) -> ndarray:
        return _extended(bank, interactions, bank.table(series.take(positions), device))

    sizes = [*bank.sizes, len(interactions.picks)]
    groups = [Group(*x) for x in zip(sizes, _FLOORS, _VARIANCES, strict=True)]
    return fit_ridge(table_of, groups, problem, rng)


def _error(scores: ndarray, rows: ndarray, problem: RidgeProblem) -> float:
    squares = np.square(scores - problem.targets[rows]).mean(axis=1)
    return float(np.average(squares, weights=problem.weight[rows]) ** 0.5)


def _summaries(bank: MemoryBank, table: ndarray) -> ndarray:
    return table[:, sum(bank.sizes[:_SUMMARIES]) :]


def _extended(bank: MemoryBank, interactions: Interactions, table: ndarray) -> ndarray:
    return np.hstack([table, interactions(_summaries(bank, table))])


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _one_thread() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, or a worker of a parallel search would round differently."""
    return _thread_pools().limit(limits=1, user_api="blas")
