"""The latent SDE of the first release, whose state is the channels: ``latent_state="channels"``.

Files of format 1 hold it, so nothing here may change what it computes.
"""

from collections.abc import Callable

from sk_nrsde._forecasting.generative_estimator import LatentSDEEstimator
from sk_nrsde.nn import ITDNoise
from sk_nrsde.nn._generative.generative_model import Blueprint, GenerativeModel
from sk_nrsde.nn._generative.girsanov import GirsanovModel
from sk_nrsde.nn._generative.sde import SDEModel

_GIRSANOV_STEP = 0.25


def encoder_settings(parameters: LatentSDEEstimator) -> dict[str, object]:
    """The gate freezes the state, so with one the drift must be the state's and not the units'."""
    step_size = parameters.step_size or (
        _GIRSANOV_STEP if parameters.objective == "girsanov" else 1
    )
    detrend = not (parameters.dropout and parameters.p)
    return {"step_size": float(step_size), "detrend": detrend, "wary": False}


def make_model(
    parameters: LatentSDEEstimator,
    blueprint: Blueprint,
    make_noise: Callable[[int], ITDNoise | None],
) -> GenerativeModel:
    """The model for the objective."""
    if parameters.objective == "girsanov":
        return GirsanovModel(blueprint)
    return SDEModel(blueprint, make_noise(blueprint.channels), latent=True)
