"""The fifteen distributions in table 5 of the ITD paper."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import stats


class _NormalMixture(stats.rv_continuous):
    """Normal distributions with equal weights."""

    def __init__(
        self, means: Sequence[float], deviations: Sequence[float], **options: object
    ) -> None:
        super().__init__(**options)
        self.means = np.array(means)
        self.deviations = np.array(deviations)

    def _updated_ctor_param(self) -> dict[str, object]:
        # scipy freezes a distribution by building it again from these.
        return {**super()._updated_ctor_param(), "means": self.means, "deviations": self.deviations}

    def _pdf(self, x: ndarray) -> ndarray:
        return stats.norm.pdf(np.expand_dims(x, -1), self.means, self.deviations).mean(-1)

    def _cdf(self, x: ndarray) -> ndarray:
        return stats.norm.cdf(np.expand_dims(x, -1), self.means, self.deviations).mean(-1)

    def _rvs(self, size: Any = None, random_state: Any = None) -> ndarray:
        component = random_state.choice(len(self.means), size)
        return random_state.normal(self.means[component], self.deviations[component])


_MAKERS: dict[str, Callable[[], object]] = {
    "normal": stats.norm,
    "lognormal": lambda: stats.lognorm(1),
    "student_t": lambda: stats.t(3),
    "chi_squared": lambda: stats.chi2(3),
    "f": lambda: stats.f(5, 2),
    "logistic": stats.logistic,
    "cauchy": stats.cauchy,
    "laplace": stats.laplace,
    "gamma": lambda: stats.gamma(2, scale=2),
    "beta": lambda: stats.beta(2, 5),
    "exponential": stats.expon,
    "uniform": lambda: stats.uniform(-1, 2),
    "bimodal": lambda: _NormalMixture([-2, 2], [0.5, 0.5])(),
    "trimodal": lambda: _NormalMixture([-3, 0, 3], [0.5, 0.7, 0.5])(),
    "quadrimodal": lambda: _NormalMixture([-4, -1.5, 1.5, 4], [0.5, 0.4, 0.4, 0.5])(),
}
DISTRIBUTIONS = tuple(_MAKERS)


def get_distribution(name: str) -> Any:
    """Return one of `DISTRIBUTIONS` as a frozen scipy distribution.

    The paper gives no parameters for the log-normal; here its logarithm is standard normal.

    Examples
    --------
    >>> bimodal = get_distribution("bimodal")
    >>> bimodal.rvs(1000, random_state=0).shape, float(bimodal.cdf(0))
    ((1000,), 0.5)
    """
    if name not in DISTRIBUTIONS:
        raise ValueError(f"name must be one of {DISTRIBUTIONS}; got {name!r}.")
    return _MAKERS[name]()
