"""Explicit Runge-Kutta methods, as Butcher tableaus, and the names of torchsde's methods."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Tableau:
    """Stage ``i`` starts from ``z + sum(a[i][j] * k[j])``; the step is ``sum(b[j] * k[j])``."""

    a: tuple[tuple[float, ...], ...]
    b: tuple[float, ...]
    order: int

    @property
    def c(self) -> tuple[float, ...]:
        """The time of each stage within the step, from 0 to 1."""
        return tuple(float(sum(row)) for row in self.a)

    def matrix(self) -> np.ndarray:
        """``a`` filled out with zeros, with ``b`` as a last row."""
        return np.array([row + (0.0,) * (len(self.b) - len(row)) for row in (*self.a, self.b)])


Solver = Literal["euler", "midpoint", "heun", "rk4", "milstein", "srk", "reversible_heun"]
SOLVERS = {
    "euler": Tableau(a=((),), b=(1.0,), order=1),
    "midpoint": Tableau(a=((), (0.5,)), b=(0.0, 1.0), order=2),
    "heun": Tableau(a=((), (1.0,)), b=(0.5, 0.5), order=2),
    # Kutta's 3/8 rule, which is also what torchdiffeq and torchcde call rk4.
    "rk4": Tableau(
        a=((), (1 / 3,), (-1 / 3, 1.0), (1.0, -1.0, 1.0)), b=(1 / 8, 3 / 8, 3 / 8, 1 / 8), order=4
    ),
}

SDE_SOLVERS = {"milstein": "euler", "srk": "heun", "reversible_heun": "heun"}
"""The methods that only torchsde runs, each with the method at whose stages it reads the path."""


def tableau_of(solver: str) -> Tableau:
    """The stages at which a solver reads the path."""
    if solver not in (*SOLVERS, *SDE_SOLVERS):
        raise ValueError(f"solver must be one of {(*SOLVERS, *SDE_SOLVERS)}; got {solver!r}.")
    return SOLVERS[SDE_SOLVERS.get(solver, solver)]
