"""The saved fit of a supervised estimator, and of a generative one."""

from typing import Any, ClassVar

import torch

from sk_nrsde._estimator.forecast.learner import PREDICTORS, GenerativeLearner
from sk_nrsde._estimator.learner import Learner
from sk_nrsde._estimator.saving.state import Persistent
from sk_nrsde._training.net import ClassifierNet, LossNet, Net, RegressorNet


class SavedLearner(Persistent, Learner):
    """A classifier or a regressor."""

    _SAVED: ClassVar[tuple[str, ...]] = (
        "_layout",
        "_encoder",
        "_targets",
        "classes_",
        "n_classes_",
        "n_outputs_",
        "n_features_in_",
        "intensity_",
        "fit_time_",
    )
    _REBUILT: ClassVar[tuple[str, ...]] = ("engine_", "_is_fitted", "_state")

    def _fit_state(self) -> dict[str, Any] | None:
        fit = super()._fit_state()
        return fit and {**fit, "seed": self.net_.module_.settings.seed}

    def _new_net(self, fit: dict[str, Any]) -> tuple[type[Net], torch.nn.Module]:
        outputs = len(fit["weights"]["head.linear.bias"])
        model = self._new_model(
            self._layout, self._encoder, outputs, fit["seed"], torch.Generator()
        )
        return ClassifierNet if "classes" in fit else RegressorNet, model

    def _restore_rest(self, fit: dict[str, Any]) -> None:
        self.engine_, self._is_fitted = self.net_.module_.running_engine, True


class SavedGenerative(Persistent, GenerativeLearner):
    """A forecaster or the imputer."""

    _SAVED: ClassVar[tuple[str, ...]] = (
        "_plan",
        "sp_",
        "log_transform_",
        "n_features_in_",
        "fit_time_",
    )
    _REBUILT: ClassVar[tuple[str, ...]] = ("_simulator", "engine_", "_is_fitted", "_state")

    def _fit_state(self) -> dict[str, Any] | None:
        fit, names = super()._fit_state(), ("encoding", "context", "seed")
        return fit and fit | {name: getattr(self._simulator, name) for name in names}

    def _new_net(self, fit: dict[str, Any]) -> tuple[type[Net], torch.nn.Module]:
        return LossNet, self._new_model(fit["encoding"], self._plan, torch.Generator()).float()

    def _restore_rest(self, fit: dict[str, Any]) -> None:
        predictor = PREDICTORS[type(fit["encoding"])]
        self._simulator = predictor(self.net_, fit["encoding"], fit["context"], fit["seed"])
        self.engine_, self._is_fitted = self.net_.module_.engine, True
