"""The model that each estimator's parameters ask for. No other shared file names a model."""

from sk_nrsde._base.parameters import settings_of
from sk_nrsde._files.codec import Tree
from sk_nrsde._forecasting.blending.blend import NeuralBlend
from sk_nrsde._forecasting.latent_sde.model import LatentSDEModel
from sk_nrsde._forecasting.model_interface import ForecastingModel, SecondStage
from sk_nrsde._forecasting.model_settings import NetworkSettings, NoiseSettings
from sk_nrsde._forecasting.paper_models.paper_model import (
    AdversarialSDE,
    GirsanovSDE,
    LatentODE,
    LatentSDE,
    ObservedSDE,
)
from sk_nrsde._forecasting.structural.structural_model import StructuralModel
from sk_nrsde._training.train import Recipe

_GIRSANOV_STEP = 0.25  # Its posterior changes the drift alone, and needs steps between values.


def latent_sde(parameters: Tree) -> ForecastingModel:
    """The model of `LatentSDEForecaster` and `LatentSDEImputer`."""
    networks = settings_of(NetworkSettings, parameters)
    noise = settings_of(NoiseSettings, parameters)
    if parameters["objective"] == "girsanov":
        _check_girsanov(parameters)
        return GirsanovSDE(networks, _longest_step(parameters, _GIRSANOV_STEP), noise)
    if parameters["latent_state"] == "channels":
        return LatentSDE(networks, _longest_step(parameters), noise)
    return StructuralModel(networks, noise)


def neural_blend(parameters: Tree) -> SecondStage | None:
    """The neural SDE that `LatentSDEForecaster` trains after the structural model."""
    state = parameters["latent_state"]
    if parameters["objective"] == "girsanov" or state not in ("auto", "neural"):
        return None
    model = LatentSDEModel(
        networks=settings_of(NetworkSettings, parameters),
        noise=settings_of(NoiseSettings, parameters),
        recipe=settings_of(Recipe, {"callbacks": None} | parameters),
    )
    return NeuralBlend(model, is_alone=state == "neural")


def observed_sde(parameters: Tree) -> ForecastingModel:
    """The model of `NeuralSDEForecaster`."""
    return ObservedSDE(
        networks=settings_of(NetworkSettings, parameters),
        longest_step=_longest_step(parameters),
        noise=settings_of(NoiseSettings, parameters),
    )


def adversarial_sde(parameters: Tree) -> ForecastingModel:
    """The model of `GANSDEForecaster`."""
    return AdversarialSDE(
        networks=settings_of(NetworkSettings, parameters),
        longest_step=_longest_step(parameters),
        noise=settings_of(NoiseSettings, parameters),
    )


def latent_ode(parameters: Tree) -> ForecastingModel:
    """The model of `LatentODEForecaster`."""
    return LatentODE(
        networks=settings_of(NetworkSettings, parameters),
        longest_step=1.0,
        solver=parameters["solver"],
        engine=parameters["engine"],
    )


def _longest_step(parameters: Tree, default: float = 1) -> float:
    return float(parameters["step_size"] or default)


def _check_girsanov(parameters: Tree) -> None:
    state = parameters["latent_state"]
    if state in ("modes", "neural"):
        raise ValueError(
            f"objective='girsanov' cannot be used with latent_state={state!r}, which is trained "
            "on its forecasts and needs no bound. Set latent_state='channels', or leave "
            "objective out."
        )
    if parameters["itd"]:
        raise ValueError(
            "objective='girsanov' cannot be used with itd=True: Girsanov's theorem holds for "
            "Brownian noise, and with learned noise that objective is no bound. Set itd=False, "
            "or use objective='elbo'."
        )
