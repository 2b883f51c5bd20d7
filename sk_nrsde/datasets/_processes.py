"""The nine processes of the ITD paper, and a regenerative one.

Each is a generator of the state after every further step of length ``dt``. Its keyword arguments
are its parameters, with the paper's values.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.random import Generator

_States = Iterator[ndarray]
_Coefficient = Callable[[ndarray], ndarray]

_EULER_STEP = 1e-3
_CEILING = 100.0
_POSITIVE = ("sigma", "kappa", "rate", "rate_off", "rate_on")
_NOT_NEGATIVE = ("jump_rate", "jump_std", "exponent")


def _growth(n: int, dt: float, rng: Generator, mu: float, sigma: float) -> ndarray:
    return rng.lognormal((mu - sigma**2 / 2) * dt, sigma * dt**0.5, n)


def _jumps(n: int, rng: Generator, count: float, mean: float, std: float) -> ndarray:
    """The product of ``1 + jump`` over a Poisson number of normal jumps."""
    owners = np.repeat(np.arange(n), rng.poisson(count, n))
    factors = np.ones(n)
    np.multiply.at(factors, owners, 1 + rng.normal(mean, std, len(owners)))
    return factors


def _euler(
    x: ndarray, dt: float, rng: Generator, drift: _Coefficient, diffusion: _Coefficient, stop: bool
) -> _States:
    """Small Euler steps, kept from going below 0. With `stop`, paths end at 0 and at a ceiling."""
    substeps = math.ceil(dt / _EULER_STEP)
    h = dt / substeps
    ceiling = _CEILING * x.max() if stop else np.inf
    while True:
        x = x.copy()
        for _ in range(substeps):
            moves = (x > 0) & (x < ceiling) if stop else slice(None)
            now = x[moves]
            noise = rng.normal(0, h**0.5, len(x))[moves]
            x[moves] = (now + drift(now) * h + diffusion(now) * noise).clip(0, ceiling)
        yield x


def _gbm(x: ndarray, dt: float, rng: Generator, *, mu: float = 0.05, sigma: float = 0.2) -> _States:
    while True:
        x = x * _growth(len(x), dt, rng, mu, sigma)
        yield x


def _ou(
    x: ndarray, dt: float, rng: Generator, *, kappa: float = 1, alpha: float = 1, sigma: float = 0.3
) -> _States:
    deviation = sigma * math.sqrt(-math.expm1(-2 * kappa * dt) / (2 * kappa))
    while True:
        x = rng.normal(alpha + (x - alpha) * math.exp(-kappa * dt), deviation)
        yield x


def _cir(
    x: ndarray,
    dt: float,
    rng: Generator,
    *,
    kappa: float = 0.5,
    alpha: float = 1,
    sigma: float = 0.3,
) -> _States:
    if alpha <= 0:
        raise ValueError(f"'cir' needs alpha > 0; got {alpha!r}.")
    unit = sigma**2 * -math.expm1(-kappa * dt) / (4 * kappa)
    freedom = 4 * kappa * alpha / sigma**2
    while True:
        x = unit * rng.noncentral_chisquare(freedom, x * math.exp(-kappa * dt) / unit)
        yield x


def _phys(x: ndarray, dt: float, rng: Generator, *, eta: float = 0.7, nu: float = 0.3) -> _States:
    if not (eta < 1 and nu < 1):
        raise ValueError(f"'phys' needs eta < 1 and nu < 1; got {eta!r} and {nu!r}.")
    # By Ito's lemma this is a squared Bessel process, whose steps are known exactly.
    squared = (x ** (1 - eta) / (1 - eta)) ** 2
    while True:
        squared = dt * rng.noncentral_chisquare((1 - nu) / (1 - eta), squared / dt)
        yield ((1 - eta) * np.sqrt(squared)) ** (1 / (1 - eta))


def _nl(
    x: ndarray, dt: float, rng: Generator, *, kappa: float = 0.5, sigma: float = 0.3
) -> _States:
    def drift(x: ndarray) -> ndarray:
        return x * (kappa - (sigma**2 - kappa * x))

    return _euler(x, dt, rng, drift, lambda x: sigma * x**1.5, stop=True)


def _pl(
    x: ndarray,
    dt: float,
    rng: Generator,
    *,
    kappa: float = 0.5,
    alpha: float = 1,
    sigma: float = 0.3,
    exponent: float = 0.5,
) -> _States:
    return _euler(x, dt, rng, lambda x: kappa * (alpha - x), lambda x: sigma * x**exponent, False)


def _poly(
    x: ndarray,
    dt: float,
    rng: Generator,
    *,
    inverse: float = -0.1,
    constant: float = 0.1,
    linear: float = 0.2,
    quadratic: float = -0.05,
    sigma: float = 0.3,
) -> _States:
    def drift(x: ndarray) -> ndarray:
        return inverse / x + constant + linear * x + quadratic * x**2

    return _euler(x, dt, rng, drift, lambda x: sigma * x**1.5, stop=True)


def _jump(
    x: ndarray,
    dt: float,
    rng: Generator,
    *,
    mu: float = 0.05,
    sigma: float = 0.2,
    jump_rate: float = 5,
    jump_mean: float = -0.1,
    jump_std: float = 0.8,
) -> _States:
    jumps = {"jump_rate": jump_rate, "jump_mean": jump_mean, "jump_std": jump_std}
    return _gamma(x, dt, rng, mu=mu, sigma=sigma, jump_scale=sigma, **jumps)


def _gamma(
    x: ndarray,
    dt: float,
    rng: Generator,
    *,
    mu: float = 0.1,
    sigma: float = 0.2,
    jump_scale: float = 0.3,
    jump_rate: float = 3,
    jump_mean: float = 0.1,
    jump_std: float = 0.2,
) -> _States:
    sizes = jump_scale * jump_mean, abs(jump_scale) * jump_std
    while True:
        x = x * _growth(len(x), dt, rng, mu, sigma) * _jumps(len(x), rng, jump_rate * dt, *sizes)
        yield x


def _regenerative(
    x: ndarray,
    dt: float,
    rng: Generator,
    *,
    rate: float = 1,
    sigma: float = 0.05,
    rate_off: float = 5,
    rate_on: float = 10,
) -> _States:
    on = np.ones(len(x), dtype=bool)
    while True:
        left = np.full(len(x), dt)
        time_on = np.zeros(len(x))
        while left.any():  # Waiting times have no memory, so each step may draw them anew.
            wait = np.minimum(rng.exponential(1 / np.where(on, rate_off, rate_on)), left)
            time_on += on * wait
            left -= wait
            on ^= left > 0
        x = x + rng.gamma(time_on * (rate / sigma) ** 2, sigma**2 / rate)
        yield x


_PROCESSES: dict[str, Callable[..., _States]] = {
    "gbm": _gbm,
    "ou": _ou,
    "cir": _cir,
    "phys": _phys,
    "nl": _nl,
    "pl": _pl,
    "poly": _poly,
    "jump": _jump,
    "gamma": _gamma,
    "regenerative": _regenerative,
}
PROCESSES = tuple(_PROCESSES)


def make_process(
    name: str,
    n_series: int = 1000,
    *,
    n_steps: int = 100,
    duration: float = 1.0,
    x0: float = 1.0,
    random_state: int | Generator | np.random.RandomState | None = None,
    **parameters: float,
) -> ndarray:
    """Simulate paths of a process, as (series, 1, n_steps + 1).

    ================  =========================================================================
    ``gbm``           ``mu X dt + sigma X dW``
    ``ou``            ``kappa (alpha - X) dt + sigma dW``
    ``cir``           ``kappa (alpha - X) dt + sigma sqrt(X) dW``
    ``pl``            ``kappa (alpha - X) dt + sigma X^exponent dW``
    ``phys``          ``(eta - nu / 2) X^(2 eta - 1) dt + X^eta dW``
    ``nl``            ``X (kappa - (sigma^2 - kappa X)) dt + sigma X^1.5 dW``
    ``poly``          ``(inverse / X + constant + linear X + quadratic X^2) dt + sigma X^1.5 dW``
    ``jump``          ``mu X dt + sigma X (dW + dJ)``
    ``gamma``         ``mu X dt + sigma X dW + jump_scale X dJ``
    ``regenerative``  A total that grows at `rate`, with variance ``sigma^2`` per unit of time,
                      while it is on. It switches off at `rate_off` and back at `rate_on`.
    ================  =========================================================================

    ``J`` jumps at `jump_rate`, by normal amounts of `jump_mean` and `jump_std`. ``pl``, ``nl`` and
    ``poly`` take Euler steps of at most 0.001 and cannot go below 0; the others are exact. ``nl``
    can explode, so its paths and those of ``poly`` stop at ``100 * x0``, and at 0.

    Parameters
    ----------
    name : str
        One of `PROCESSES`.
    n_series : int
    n_steps : int
        The equal steps over `duration`.
    duration : float
    x0 : float
        The first value of every path.
    random_state : int or numpy generator, optional
    **parameters
        Any that should differ from the values in the ITD paper.

    Examples
    --------
    >>> make_process("ou", 8, n_steps=50, kappa=3, random_state=0).shape
    (8, 1, 51)
    """
    if name not in PROCESSES:
        raise ValueError(f"name must be one of {PROCESSES}; got {name!r}.")
    known = list(inspect.signature(_PROCESSES[name]).parameters)[3:]
    unknown = [key for key in parameters if key not in known]
    if unknown:
        raise ValueError(f"{name!r} has the parameters {known}; got {unknown}.")
    for key, count in {"n_series": n_series, "n_steps": n_steps}.items():
        if not isinstance(count, Integral) or count < 1:
            raise ValueError(f"{key} must be an integer >= 1; got {count!r}.")
    positive = (*_POSITIVE, "duration", *(() if name in ("ou", "regenerative") else ("x0",)))
    _check_numbers({"duration": duration, "x0": x0, **parameters}, positive)

    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    paths = np.full((n_series, 1, n_steps + 1), float(x0))
    rng = np.random.default_rng(random_state)
    states = _PROCESSES[name](paths[:, 0, 0], duration / n_steps, rng, **parameters)
    for step in range(1, n_steps + 1):
        paths[:, 0, step] = next(states)
    return paths


def _check_numbers(values: dict[str, Any], positive: tuple[str, ...]) -> None:
    for key, value in values.items():
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise ValueError(f"{key} must be a finite number; got {value!r}.")
        if key in positive and value <= 0:
            raise ValueError(f"{key} must be above 0; got {value!r}.")
        if key in _NOT_NEGATIVE and value < 0:
            raise ValueError(f"{key} must be 0 or more; got {value!r}.")
