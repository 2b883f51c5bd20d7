"""The generative models that estimators train."""

from dataclasses import dataclass
from typing import Any, ClassVar

from sk_nrsde._estimator.declaring import one_of, parameter, redeclared
from sk_nrsde._estimator.forecast.learner import GenerativeLearner
from sk_nrsde._estimator.forecast.parameters import GenerativeParameters, NoiseParameters
from sk_nrsde._estimator.parameters import ModelParameters
from sk_nrsde._training.train import Budget
from sk_nrsde.nn import ITDNoise
from sk_nrsde.nn._forecast.gan import GANModel
from sk_nrsde.nn._forecast.girsanov import GirsanovModel
from sk_nrsde.nn._forecast.model import Blueprint, GenerativeModel
from sk_nrsde.nn._forecast.ode import ODEModel
from sk_nrsde.nn._forecast.sde import SDEModel

_MASKS_FOR_ESTIMATES = 512
_GIRSANOV_STEP = 0.25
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

    def _make_model(self, blueprint: Blueprint) -> GenerativeModel:
        return SDEModel(blueprint, self._make_noise(blueprint), latent=False)

    def _step_size(self) -> float:
        return float(self.step_size or 1)

    def _make_noise(self, blueprint: Blueprint) -> ITDNoise | None:
        if not self.itd:
            return None
        return ITDNoise(
            blueprint.channels,
            self.itd_p,
            n_masks=_MASKS_FOR_ESTIMATES if self.itd_masks == "fresh" else int(self.itd_masks),
            fresh_masks=self.itd_masks == "fresh",
            generator=blueprint.generator,
        )


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class LatentSDE(ObservedSDE):
    """An SDE that is seen with errors."""

    objective: str = parameter(
        "elbo",
        one_of("elbo", "girsanov"),
        """'elbo' compares the posterior's and the prior's density of each step. 'girsanov' is the
        Latent SDE of Li et al., whose posterior changes the drift alone; it needs itd=False.""",
    )

    _ARCHITECTURE: ClassVar[tuple[str, ...]] = (*ObservedSDE._ARCHITECTURE, "objective")

    def _check_combination(self) -> None:
        if self.objective == "girsanov" and self.itd:
            raise ValueError(
                "objective='girsanov' cannot be used with itd=True: Girsanov's theorem holds for "
                "Brownian noise, and with learned noise that objective is no bound. Set itd=False, "
                "or use objective='elbo'."
            )

    def _make_model(self, blueprint: Blueprint) -> GenerativeModel:
        if self.objective == "girsanov":
            return GirsanovModel(blueprint)
        return SDEModel(blueprint, self._make_noise(blueprint), latent=True)

    def _step_size(self) -> float:
        return float(self.step_size or (_GIRSANOV_STEP if self.objective == "girsanov" else 1))

    def _budget(self, values: int) -> Budget:
        return _STEPWISE_BUDGET if self.objective == "girsanov" else super()._budget(values)

    def _gates_the_level(self) -> bool:
        return self._is_gated()


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class AdversarialSDE(ObservedSDE):
    """An SDE that is trained against a critic."""

    batch_size: int = redeclared(GenerativeParameters, "batch_size", 128)
    window: int = redeclared(GenerativeParameters, "window", 24)

    def _budget(self, values: int) -> Budget:
        return _STEPWISE_BUDGET

    def _make_model(self, blueprint: Blueprint) -> GenerativeModel:
        return GANModel(blueprint, self._make_noise(blueprint))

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
