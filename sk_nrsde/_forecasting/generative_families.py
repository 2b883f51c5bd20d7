"""The generative models that estimators train."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from sk_nrsde._data.history import History
from sk_nrsde._forecasting import channel_state
from sk_nrsde._forecasting.generative_estimator import (
    GenerativeEstimator,
    LatentSDEEstimator,
    SDEEstimator,
    choices_of,
)
from sk_nrsde._forecasting.generative_predictor import GenerativePredictor
from sk_nrsde._forecasting.simulation import Simulator
from sk_nrsde._forecasting.state_space.state_space_predictor import StateSpacePredictor
from sk_nrsde._forecasting.state_space.state_space_problem import (
    StateSpaceProblem,
    state_space_model,
)
from sk_nrsde._forecasting.window_problem import WindowProblem, blueprint
from sk_nrsde._preprocessing.choices import Overrides
from sk_nrsde._preprocessing.history import rules
from sk_nrsde._preprocessing.history.history_encoder import HistoryEncoder
from sk_nrsde._preprocessing.history.state_space.structure import Structure
from sk_nrsde._preprocessing.history.support import Support
from sk_nrsde._serialization.codec import Tree
from sk_nrsde._training.net import Net
from sk_nrsde._training.rules import Budget
from sk_nrsde.nn import ITDNoise
from sk_nrsde.nn._generative.gan import GANModel
from sk_nrsde.nn._generative.generative_model import Blueprint, GenerativeModel
from sk_nrsde.nn._generative.ode import ODEModel
from sk_nrsde.nn._generative.sde import SDEModel

Encoder = HistoryEncoder | Structure
Problem = WindowProblem | StateSpaceProblem

_MASKS_FOR_ESTIMATES = 512
# For the models that solve their equation in training, whose updates take longer.
_STEPWISE_BUDGET = Budget(updates=500, epochs=3)


@dataclass(frozen=True)
class GenerativeFamily:
    """A law of series. Unless it has a hidden state of its own, it supplies `_of_channels`."""

    parameters: GenerativeEstimator

    def check(self) -> None:
        """Refuse parameters that are each allowed, but not together."""

    def support(self, history: History, labels: Sequence[Hashable]) -> Support:
        """What the channels of those `labels` can hold."""
        parameters, has_heads = self.parameters, self._residual_settings() is None
        distribution, bounds = parameters._declared_support
        if not has_heads and (history.past or distribution == "zero_inflated"):
            raise ValueError(
                f"{'past_covariates' if history.past else 'distribution=' + repr(distribution)} "
                "needs LatentSDEForecaster, with latent_state='modes'."
            )
        if parameters.log_transform != "auto" and distribution == "auto":
            distribution = "real"
        if parameters.log_transform not in ("auto", False) and distribution != "real":
            raise ValueError(
                f"log_transform=True cannot be used with distribution={distribution!r}, whose "
                "variance grows with its mean already. Leave log_transform out."
            )
        return Support.fit(history, labels, distribution, bounds, has_heads)

    def measure(self, history: History, support: Support) -> Encoder:
        """Fit an encoder."""
        parameters, own, labels = self.parameters, self._residual_settings(), list(support.labels)
        known = rules.OF_STATE_SPACE if own is None else rules.OF_RESIDUALS
        overrides = Overrides(parameters.preprocessing, labels, known)
        given: dict[str, Any] = {
            "support": support,
            "log_transform": parameters.log_transform,
            "sp": rules.sp(parameters.sp),
        }
        encoder = (Structure if own is None else HistoryEncoder).fit(
            history, overrides, **given, **own or {}
        )
        overrides.check(choices_of(encoder, labels))
        return encoder

    def problem(self, encoder: Encoder, history: History) -> Problem:
        """The history as training reads it."""
        if isinstance(encoder, Structure):
            return StateSpaceProblem(encoder, history, self.parameters)
        return WindowProblem(encoder, history, self.parameters)

    def model(self, encoder: Encoder, plan: Tree, generator: torch.Generator) -> torch.nn.Module:
        """An untrained model for the `plan` of a problem."""
        return self._of_channels(blueprint(plan, self.parameters, generator))

    def budget(self, problem: Problem) -> Budget:
        """That of ``max_epochs="auto"``."""
        return problem.budget

    def net_settings(self) -> dict[str, Any]:
        """Further arguments of the skorch net."""
        return {}

    def predictor(self, net: Net, encoder: Encoder, context: int, seed: int) -> GenerativePredictor:
        """What forecasts with the trained `net`."""
        if isinstance(encoder, Structure):
            return StateSpacePredictor(net, encoder, context, seed)
        return Simulator(net, encoder, context, seed)

    def _residual_settings(self) -> dict[str, Any] | None:
        """The further arguments of `HistoryEncoder.fit`, or None for a `Structure`."""
        return {"step_size": 1.0}

    def _of_channels(self, blueprint: Blueprint) -> GenerativeModel:
        raise NotImplementedError


class ObservedSDE(GenerativeFamily):
    """An SDE whose state is the data."""

    parameters: SDEEstimator

    def noise(self, size: int, generator: torch.Generator | None) -> ITDNoise | None:
        """ITD's network, or None for Brownian motion."""
        parameters, masks = self.parameters, self.parameters.itd_masks
        if not parameters.itd:
            return None
        return ITDNoise(
            size,
            parameters.itd_p,
            n_masks=_MASKS_FOR_ESTIMATES if masks == "fresh" else int(masks),
            fresh_masks=masks == "fresh",
            generator=generator,
        )

    def _residual_settings(self) -> dict[str, Any] | None:
        return {"step_size": float(self.parameters.step_size or 1)}

    def _of_channels(self, blueprint: Blueprint) -> GenerativeModel:
        return SDEModel(
            blueprint, self.noise(blueprint.channels, blueprint.generator), latent=False
        )


class LatentSDE(ObservedSDE):
    """An SDE that is seen with errors."""

    parameters: LatentSDEEstimator

    def check(self) -> None:
        parameters = self.parameters
        if (parameters.objective, parameters.latent_state) == ("girsanov", "modes"):
            raise ValueError(
                "objective='girsanov' cannot be used with latent_state='modes', which is trained "
                "on its forecasts and needs no bound. Set latent_state='channels', or leave "
                "objective out."
            )
        if parameters.objective == "girsanov" and parameters.itd:
            raise ValueError(
                "objective='girsanov' cannot be used with itd=True: Girsanov's theorem holds for "
                "Brownian noise, and with learned noise that objective is no bound. Set itd=False, "
                "or use objective='elbo'."
            )

    def model(self, encoder: Encoder, plan: Tree, generator: torch.Generator) -> torch.nn.Module:
        parameters, noise = self.parameters, partial(self.noise, generator=generator)
        if isinstance(encoder, Structure):
            return state_space_model(encoder, plan, parameters, noise, generator)
        return channel_state.make_model(parameters, blueprint(plan, parameters, generator), noise)

    def budget(self, problem: Problem) -> Budget:
        return _STEPWISE_BUDGET if self.parameters.objective == "girsanov" else problem.budget

    def net_settings(self) -> dict[str, Any]:
        # A layer that reads every channel takes too large a step at the rate that suits the rest.
        return {"optimizer__param_groups": [("correction.context.*", {"share": 0.3})]}

    def _residual_settings(self) -> dict[str, Any] | None:
        parameters = self.parameters
        if parameters.latent_state == "channels" or parameters.objective == "girsanov":
            return channel_state.encoder_settings(parameters)
        return None


class AdversarialSDE(ObservedSDE):
    """An SDE that is trained against a critic."""

    def budget(self, problem: Problem) -> Budget:
        return _STEPWISE_BUDGET

    def net_settings(self) -> dict[str, Any]:
        # The two players circle if they have momentum, or if the critic cannot keep up.
        slower = [("dynamics.*", {"share": 0.1}), ("noise.*", {"share": 0.3})]
        return {"optimizer__betas": (0.5, 0.99), "optimizer__param_groups": slower}

    def _of_channels(self, blueprint: Blueprint) -> GenerativeModel:
        return GANModel(blueprint, self.noise(blueprint.channels, blueprint.generator))


class LatentODE(GenerativeFamily):
    """An ODE from a random start, which is seen with errors."""

    def _of_channels(self, blueprint: Blueprint) -> GenerativeModel:
        return ODEModel(blueprint, self.parameters.solver, self.parameters.engine)
