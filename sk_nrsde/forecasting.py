"""Probabilistic forecasters."""

from dataclasses import dataclass
from typing import Literal

from sk_nrsde._base.parameters import documented, parameter, redeclared
from sk_nrsde._forecasting.forecaster import Forecaster
from sk_nrsde._forecasting.generative_estimator import LatentSDEEstimator, SDEEstimator
from sk_nrsde._forecasting.model_choice import (
    adversarial_sde,
    latent_ode,
    latent_sde,
    neural_blend,
    observed_sde,
)

__all__ = ["GANSDEForecaster", "LatentODEForecaster", "LatentSDEForecaster", "NeuralSDEForecaster"]


@documented(
    example="""
    >>> from sktime.datasets import load_airline
    >>> from sk_nrsde import LatentSDEForecaster
    >>> forecaster = LatentSDEForecaster(max_epochs=20, random_state=0).fit(load_airline())
    >>> forecaster.sp_
    [(12.0,)]
    >>> forecaster.predict_interval(fh=[1, 2, 3], coverage=0.9).shape
    (3, 2)"""
)
@dataclass(kw_only=True, repr=False, eq=False)
class LatentSDEForecaster(LatentSDEEstimator, Forecaster):
    """Forecast noisy, partly observed series with a latent stochastic differential equation.

    It joins two equations. The structural model is linear: a level, a damped trend, reverting
    modes, a cycle and seasons, which Kalman filters read. The neural SDE has networks as its drift
    and its diffusion, which read its state, the covariates and the calendar. No path of either can
    run away. Held-out periods decide how much each counts, and calibrate the intervals. Short data
    get the structural model alone. With ``itd=True`` the law of the noise is learned, so it can
    have jumps and heavy tails. NRSDE freezes units of the neural SDE's state.
    """

    latent_state: Literal["auto", "neural", "modes", "channels"] = parameter(  # type: ignore[assignment]
        "auto",
        """What is hidden. 'modes' is the structural model: a level, a damped trend, reverting modes
        and cycles. 'neural' is the latent neural SDE. 'auto' weighs the two on held-out periods,
        and is 'modes' for fewer than 200 rows. 'channels' is the papers' latent SDE, with one
        coordinate for each channel; objective='girsanov' implies it.""",
        fixed=True,
    )

    _model_of = staticmethod(latent_sde)
    _second_stage_of = staticmethod(neural_blend)

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, object]]:
        """Settings for sktime's checks, whose short series would never reach the neural SDE."""
        plain, gated = super().get_test_params(parameter_set)
        return [plain, gated | {"latent_state": "neural"}]


@documented(
    example="""
    >>> from sk_nrsde import NeuralSDEForecaster
    >>> from sk_nrsde.datasets import make_process
    >>> paths = make_process("jump", 50, random_state=0)
    >>> forecaster = NeuralSDEForecaster(horizon=5, max_epochs=5, random_state=0).fit(paths)
    >>> forecaster.predict(paths[:3, :, :60]).shape
    (3, 1, 5)"""
)
@dataclass(kw_only=True, repr=False, eq=False)
class NeuralSDEForecaster(SDEEstimator, Forecaster):
    """Forecast a state that is observed without error, such as a price or a running total.

    The values follow ``dw = f dt + g noise`` as ``L w``. ``f`` and ``g`` read the level, a memory
    of the increments, and any exogenous data. With ``itd=True`` the law of the noise is learned.
    Training maximises the likelihood, which is exact where no value is missing. NRSDE freezes
    units of the memory.
    """

    _model_of = staticmethod(observed_sde)


@documented(
    example="""
    >>> from sk_nrsde import GANSDEForecaster
    >>> from sk_nrsde.datasets import make_process
    >>> paths = make_process("ou", 50, n_steps=20, random_state=0)
    >>> GANSDEForecaster(max_epochs=5, random_state=0).fit(paths).sample(8).shape
    (8, 1, 21)"""
)
@dataclass(kw_only=True, repr=False, eq=False)
class GANSDEForecaster(SDEEstimator, Forecaster):
    """Generate and forecast paths with an SDE that is trained against a neural CDE.

    The model is that of `NeuralSDEForecaster`. As in the SDE-GAN of Kidger et al., it learns to
    make paths that a critic cannot tell from the data. It also lowers their CRPS, which keeps
    forecasts calibrated. ``train_loss`` is the critic's, and ``valid_loss`` is minus the
    log-likelihood.
    """

    batch_size: int = redeclared(Forecaster, "batch_size", 128)
    window: int = redeclared(Forecaster, "window", 24)

    _model_of = staticmethod(adversarial_sde)


@documented(
    example="""
    >>> import numpy as np
    >>> from sk_nrsde import LatentODEForecaster
    >>> y = np.sin(np.arange(200) / 5) + np.random.default_rng(0).normal(0, 0.1, 200)
    >>> LatentODEForecaster(max_epochs=5, random_state=0).fit(y).sample_paths(6, 100).shape
    (100, 1, 1, 6)"""
)
@dataclass(kw_only=True, repr=False, eq=False)
class LatentODEForecaster(Forecaster):
    """Forecast smooth, noisy series with a latent ordinary differential equation.

    As in the Latent ODE of Rubanova et al., a random start decides a hidden path, and the values
    are a readout of it plus Gaussian errors. A new start is drawn every 12 steps, given the values
    so far. NRSDE freezes units of the hidden path.
    """

    solver: Literal["euler", "midpoint", "heun", "rk4"] = parameter(
        "euler", "The Runge-Kutta method."
    )
    engine: Literal["auto", "fused", "triton", "torch"] = parameter(
        "auto",
        """'fused' is the compiled CPU solver, 'triton' that for CUDA, and 'torch' is a loop. 'auto'
        takes the fastest.""",
    )

    _model_of = staticmethod(latent_ode)
