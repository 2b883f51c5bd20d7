"""The generative models that estimators train."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch

from sk_nrsde._estimator.declaring import one_of, parameter, redeclared
from sk_nrsde._estimator.forecast import channel_state
from sk_nrsde._estimator.forecast.encoding import Encoding
from sk_nrsde._estimator.forecast.learner import GenerativeLearner, Problem
from sk_nrsde._estimator.forecast.parameters import GenerativeParameters, NoiseParameters
from sk_nrsde._estimator.forecast.state_space.problem import state_space_model
from sk_nrsde._estimator.forecast.state_space.structure import Structure
from sk_nrsde._estimator.forecast.windows import blueprint
from sk_nrsde._estimator.parameters import ModelParameters
from sk_nrsde._training.train import Budget
from sk_nrsde.data.history import History
from sk_nrsde.nn import ITDNoise
from sk_nrsde.nn._forecast.gan import GANModel
from sk_nrsde.nn._forecast.model import Blueprint, GenerativeModel
from sk_nrsde.nn._forecast.ode import ODEModel
from sk_nrsde.nn._forecast.sde import SDEModel

_MASKS_FOR_ESTIMATES = 512
# For the models that solve their equation in training, whose updates take longer.
_STEPWISE_BUDGET = Budget(updates=500, epochs=3)


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class ObservedSDE(NoiseParameters, GenerativeLearner):
    """An SDE whose state is the data."""

    _ARCHITECTURE: ClassVar[tuple[str, ...]] = (
        *GenerativeLearner._ARCHITECTURE,
        "itd",
        "itd_p",
        "itd_masks",
        "step_size",
    )

    def _fit_encoding(self, history: History, names: list[object], **choices: Any) -> Any:
        return Encoding.fit(history, names, **choices, step_size=float(self.step_size or 1))

    def _make_model(self, blueprint: Blueprint) -> GenerativeModel:
        noise = self._make_noise(blueprint.channels, blueprint.generator)
        return SDEModel(blueprint, noise, latent=False)

    def _make_noise(self, size: int, generator: torch.Generator | None) -> ITDNoise | None:
        if not self.itd:
            return None
        return ITDNoise(
            size,
            self.itd_p,
            n_masks=_MASKS_FOR_ESTIMATES if self.itd_masks == "fresh" else int(self.itd_masks),
            fresh_masks=self.itd_masks == "fresh",
            generator=generator,
        )


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class LatentSDE(ObservedSDE):
    """An SDE that is seen with errors."""

    objective: str = parameter(
        "elbo",
        one_of("elbo", "girsanov"),
        """For latent_state='channels'. 'elbo' compares the posterior's and the prior's density of
        each step. 'girsanov' is the Latent SDE of Li et al., whose posterior changes the drift
        alone; it needs itd=False.""",
    )
    latent_state: str = parameter(
        "auto",
        one_of("auto", "modes", "channels"),
        """What is hidden. 'modes' is a level, a damped trend, reverting modes and cycles, which
        cannot run away. 'channels' is the first release's model: one coordinate for each channel,
        with a network as its drift and diffusion. 'auto' is 'modes', unless
        objective='girsanov'.""",
    )

    _ARCHITECTURE: ClassVar[tuple[str, ...]] = (
        *ObservedSDE._ARCHITECTURE,
        "objective",
        "latent_state",
    )

    def _check_combination(self) -> None:
        if (self.objective, self.latent_state) == ("girsanov", "modes"):
            raise ValueError(
                "objective='girsanov' cannot be used with latent_state='modes', which is trained "
                "on its forecasts and needs no bound. Set latent_state='channels', or leave "
                "objective out."
            )
        if self.objective == "girsanov" and self.itd:
            raise ValueError(
                "objective='girsanov' cannot be used with itd=True: Girsanov's theorem holds for "
                "Brownian noise, and with learned noise that objective is no bound. Set itd=False, "
                "or use objective='elbo'."
            )

    def _fit_encoding(self, history: History, names: list[object], **choices: Any) -> Any:
        if self.latent_state == "channels" or self.objective == "girsanov":
            return channel_state.fit_encoding(self, history, names, **choices)
        return Structure.fit(history, names, **choices)

    def _new_model(
        self, encoding: Any, plan: dict[str, Any], generator: torch.Generator
    ) -> torch.nn.Module:
        noise = partial(self._make_noise, generator=generator)
        if isinstance(encoding, Structure):
            return state_space_model(encoding, plan, self, noise, generator)
        return channel_state.make_model(self, blueprint(plan, self, generator), noise)

    def _net_settings(self) -> dict[str, Any]:
        # A layer that reads every channel takes too large a step at the rate that suits the rest.
        return {"optimizer__param_groups": [("correction.context.*", {"share": 0.3})]}

    def _budget(self, problem: Problem) -> Budget:
        return _STEPWISE_BUDGET if self.objective == "girsanov" else problem.budget


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class AdversarialSDE(ObservedSDE):
    """An SDE that is trained against a critic."""

    batch_size: int = redeclared(GenerativeParameters, "batch_size", 128)
    window: int = redeclared(GenerativeParameters, "window", 24)

    def _budget(self, problem: Problem) -> Budget:
        return _STEPWISE_BUDGET

    def _make_model(self, blueprint: Blueprint) -> GenerativeModel:
        return GANModel(blueprint, self._make_noise(blueprint.channels, blueprint.generator))

    def _net_settings(self) -> dict[str, Any]:
        # The two players circle if they have momentum, or if the critic cannot keep up.
        slower = [("dynamics.*", {"share": 0.1}), ("noise.*", {"share": 0.3})]
        return {"optimizer__betas": (0.5, 0.99), "optimizer__param_groups": slower}


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class LatentODE(GenerativeLearner):
    """An ODE from a random start, which is seen with errors."""

    solver: str = redeclared(ModelParameters, "solver")
    engine: str = redeclared(
        ModelParameters,
        "engine",
        rule=one_of("auto", "fused", "torch"),
        doc="'fused' is the compiled CPU solver, and 'torch' is a loop. 'auto' takes the faster.",
    )

    def _make_model(self, blueprint: Blueprint) -> GenerativeModel:
        return ODEModel(blueprint, self.solver, self.engine)
