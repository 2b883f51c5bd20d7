"""Regressors that map a time series to one or several numbers."""

from dataclasses import dataclass
from typing import Literal

from sk_nrsde._base.parameters import documented
from sk_nrsde._supervised import families
from sk_nrsde._supervised.series_estimator import cell_input, gru_depth, sde_kind
from sk_nrsde._supervised.series_regressor import SeriesRegressor
from sk_nrsde._supervised.supervised import sde_solver
from sk_nrsde.nn.solvers import Solver

__all__ = [
    "ANCDERegressor",
    "GRUODERegressor",
    "NeuralCDERegressor",
    "NeuralODERegressor",
    "NeuralSDERegressor",
    "ODERNNRegressor",
]


@documented(model=families.CDE.doc)
@dataclass(kw_only=True, repr=False, eq=False)
class NeuralCDERegressor(SeriesRegressor):
    """Predict numbers from series with a neural controlled differential equation."""

    _family = families.CDE()


@documented(model=families.ODE.doc)
@dataclass(kw_only=True, repr=False, eq=False)
class NeuralODERegressor(SeriesRegressor):
    """Predict numbers from series with a neural ordinary differential equation."""

    _family = families.ODE()


@documented(model=families.GRUODE.doc)
@dataclass(kw_only=True, repr=False, eq=False)
class GRUODERegressor(SeriesRegressor):
    """Predict numbers from series with a GRU in continuous time."""

    depth: int = gru_depth()

    @property
    def _family(self) -> families.GRUODE:
        return families.GRUODE(self.depth, self.field_input)


@documented(model=families.ODERNN.doc)
@dataclass(kw_only=True, repr=False, eq=False)
class ODERNNRegressor(SeriesRegressor):
    """Predict numbers from series with an ODE-RNN."""

    field_input: Literal["auto", "signals", "lags", "value"] = cell_input()
    _family = families.ODERNN()


@documented(model=families.ANCDE.doc)
@dataclass(kw_only=True, repr=False, eq=False)
class ANCDERegressor(SeriesRegressor):
    """Predict numbers from series with an attentive neural controlled differential equation."""

    _family = families.ANCDE()


@documented(model=families.SDE.doc)
@dataclass(kw_only=True, repr=False, eq=False)
class NeuralSDERegressor(SeriesRegressor):
    """Predict numbers from series with a neural stochastic differential equation."""

    kind: families.SDEKind = sde_kind()
    solver: Solver = sde_solver()

    @property
    def _family(self) -> families.SDE:
        return families.SDE(self.kind)
