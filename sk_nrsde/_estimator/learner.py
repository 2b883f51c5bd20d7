"""Fit and predict for every estimator that maps a sample to a vector."""

import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from sklearn.utils.validation import check_is_fitted

from sk_nrsde._estimator.declaring import (
    check_count,
    check_parameters,
    check_same_architecture,
    model_parameters,
)
from sk_nrsde._estimator.parameters import ModelParameters, TrainingParameters
from sk_nrsde._estimator.runtime import new_rng, resolve_device
from sk_nrsde._estimator.targets import Roster, hold_out
from sk_nrsde._training.batches import DeviceDataset
from sk_nrsde._training.callbacks import need_validation
from sk_nrsde._training.net import Net
from sk_nrsde._training.train import Budget, Recipe, seeded_generator, train
from sk_nrsde.data.limits import check_size
from sk_nrsde.nn.models import Model, Settings
from sk_nrsde.nn.regularizers import REGULARIZERS

_MOST_COPIES = 50

NO_JUMPS_IN_AN_SDE = dict.fromkeys(
    ["jump", "jump_ttn"], "that method turns an ODE into an SDE, and this model has noise already"
)


class Task(NamedTuple):
    """What a kind of estimator learns. The first three have one entry per sample."""

    target: ndarray
    weight: ndarray
    strata: ndarray
    baseline: ndarray  # the best constant output, at which the model starts
    make_net: Callable[..., Net]


class Learner(TrainingParameters, ModelParameters):
    """A kind of data supplies the methods that raise here, and a kind of target a `Task`.

    Its samples have ``len`` and ``take(positions)``. Its layout is what later input must share,
    and has ``n_features``. Its encoder has ``chunks(samples, copies)``, which yields positions and
    the model's input.
    """

    net_: Net
    _layout: Any
    _encoder: Any
    _fitted_with: dict[str, Any]

    _noun: ClassVar[str]
    _BUDGET: ClassVar[Budget]
    _ARCHITECTURE: ClassVar[tuple[str, ...]] = (
        "hidden_size",
        "width",
        "depth",
        "head_depth",
        "solver",
    )
    """The parameters that a warm start cannot change."""

    def _convert(self, X: Any, like: Any) -> tuple[Any, Any]:
        raise NotImplementedError

    def _roster(self, X: Any, size: int) -> Roster:
        raise NotImplementedError

    def _fit_encoder(self, samples: Any, layout: Any) -> Any:
        raise NotImplementedError

    def _make_dataset(
        self, encoder: Any, samples: Any, target: ndarray, weight: ndarray, device: torch.device
    ) -> DeviceDataset:
        raise NotImplementedError

    def _make_model(
        self,
        layout: Any,
        encoder: Any,
        outputs: int,
        settings: Settings,
        generator: torch.Generator,
    ) -> Model:
        raise NotImplementedError

    def _forget(self) -> None:
        raise NotImplementedError

    def _check_size(self, samples: Any, model: Model) -> None:
        """Refuse a prediction that is too large, even in chunks."""

    def _scale_to(self, model: Any, data: Any) -> None:
        """Set whatever scales a new model takes from the encoded data."""

    def _augmented(
        self, train_set: Any, encoder: Any, samples: Any, rng: np.random.Generator
    ) -> DeviceDataset:
        """What to train on in place of `train_set`, which holds some or all of `samples`."""
        return train_set

    def _threads(self, model: Model) -> AbstractContextManager[Any]:
        return nullcontext()

    def _replays(self, model: Model) -> bool:
        """Whether training on CUDA is to go through graphs."""
        return False

    def _foreign_randomness(
        self, rng: np.random.Generator, device: torch.device
    ) -> AbstractContextManager[Any]:
        return nullcontext()

    def _meaningless_dropouts(self) -> dict[str, str]:
        """The regularisers that this model refuses, each with the reason."""
        return {}

    def _continues(self) -> bool:
        return bool(self.warm_start) and "net_" in vars(self)

    def _values(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def _read_for_fit(self, X: Any) -> tuple[Any, Any]:
        """Check the parameters, and convert `X`."""
        check_parameters(self)
        refused = self._meaningless_dropouts()
        if self.dropout in refused:
            others = [name for name in REGULARIZERS if name not in refused]
            raise ValueError(
                f"dropout={self.dropout!r} has no meaning for {type(self).__name__}: "
                f"{refused[self.dropout]}. Use one of {others}."
            )
        if not self._continues():
            return self._convert(X, None)
        check_same_architecture(self, self._ARCHITECTURE)
        return self._convert(X, self._layout)

    @torch.inference_mode(False)  # Gradients are needed, whatever the caller has switched off.
    def _fit_task(self, samples: Any, layout: Any, task: Task) -> None:
        """Train. Bad input leaves an earlier fit as it was; a failure in training leaves none."""
        started = time.perf_counter()
        device = resolve_device(self.device, self.engine)
        # Separate streams, so that switching one option does not redraw the others.
        streams = new_rng(self.random_state).spawn(5)
        weights_rng, split_rng, training_rng, foreign_rng, variants_rng = streams
        used = np.flatnonzero(task.weight)
        samples = samples if len(used) == len(samples) else samples.take(used)
        weight = task.weight[used] / task.weight[used].mean()
        held = np.zeros(len(used), dtype=bool)
        if self.early_stopping or need_validation(self.callbacks):
            held = hold_out(task.strata[used], self.validation_fraction, split_rng)

        earlier = self.net_ if self._continues() else None
        encoder = self._encoder if earlier else self._fit_encoder(samples, layout)
        recipe = Recipe(**self._values(tuple(x.name for x in dataclasses.fields(Recipe))))
        with self._foreign_randomness(foreign_rng, device):
            model = self._start(layout, encoder, task.baseline, weights_rng, earlier).to(device)
            engine, replay = model.running_engine, self._replays(model)
            with self._threads(model):
                data = self._make_dataset(encoder, samples, task.target[used], weight, device)
                if earlier is None:
                    self._scale_to(model, data)
                train_set, valid_set = (data.subset(np.flatnonzero(x)) for x in (~held, held))
                train_set = self._augmented(train_set, encoder, samples, variants_rng)
                self._forget()
                net = train(
                    task.make_net,
                    model,
                    train_set,
                    valid_set if held.any() else None,
                    recipe,
                    training_rng,
                    self._BUDGET,
                    history=earlier.history if earlier else None,
                    replay=replay and device.type == "cuda",
                )

        self._layout, self._encoder = layout, encoder
        self._fitted_with = model_parameters(self)
        self.net_, self.history_, self.engine_ = net, net.history, engine
        self.n_features_in_ = layout.n_features
        self.fit_time_ = round(1000 * (time.perf_counter() - started))
        self._is_fitted = True

    def _start(
        self,
        layout: Any,
        encoder: Any,
        baseline: ndarray,
        rng: np.random.Generator,
        earlier: Net | None,
    ) -> Model:
        """The model from which training starts."""
        generator, seed = seeded_generator(rng), int(rng.integers(2**63))
        model = self._new_model(layout, encoder, len(baseline), seed, generator)
        if earlier is None:
            model.head.linear.bias.detach().copy_(torch.from_numpy(baseline))
        else:
            model.load_state_dict(earlier.module_.state_dict())
        return model

    def _new_model(
        self, layout: Any, encoder: Any, outputs: int, seed: int, generator: torch.Generator
    ) -> Model:
        regularizer = REGULARIZERS[self.dropout if self.p else None](float(self.p), float(self.m))
        how = self._values(("n_mc", "head_depth", "solver", "engine", "adjoint"))
        settings = Settings(regularizer=regularizer, seed=seed, **how)
        return self._make_model(layout, encoder, outputs, settings, generator).float()

    def _require_one_model(self, method: str) -> None:
        check_is_fitted(self)

    def _read(self, X: Any) -> Any:
        """Convert `X` for a prediction."""
        return self._convert(X, self._layout)[0]

    @torch.inference_mode(False)
    def _predictor(self, n_mc: int | None = None) -> Model:
        check_parameters(self, "n_mc")
        return self.net_.module_.for_prediction(int(self.n_mc if n_mc is None else n_mc))

    def _solved(
        self, samples: Any, model: Model, call: Callable[[Any], torch.Tensor]
    ) -> Iterator[tuple[Any, ndarray]]:
        """Yield positions among `samples`, and what `call` makes of them, as float64."""
        self._check_size(samples, model)
        chunks = self._encoder.chunks(samples, copies=model.copies)
        while True:
            # Some of torchsde's methods differentiate the diffusion.
            with torch.inference_mode(False), torch.no_grad(), self._threads(model):
                if (chunk := next(chunks, None)) is None:
                    return
                results = call(chunk[1].to(self.net_.device, torch.float64)).cpu().numpy()
            yield chunk[0], results

    def _outputs(self, samples: Any) -> ndarray:
        """The model's (samples, outputs)."""
        return self._checked(self._final_outputs(samples, self._predictor()))

    def _final_outputs(self, samples: Any, model: Model) -> ndarray:
        outputs = np.empty((len(samples), model.head.linear.out_features))
        for positions, results in self._solved(samples, model, model):
            outputs[positions] = results
        return outputs

    def _sampled_outputs(self, samples: Any, n_samples: int, random_state: Any) -> ndarray:
        """The (n_samples, samples, outputs) of single solves, whose draws all samples share."""
        check_count(n_samples, "n_samples")
        model = self._predictor(1)
        shape = (len(samples), int(n_samples), model.head.linear.out_features)
        job = f"{n_samples:,} draws for each {self._noun} of {len(samples):,}"
        check_size(8 * math.prod(shape), job, "Ask for fewer")
        if not model.copies:
            warnings.warn(
                "Nothing is random in this model's predictions, so they have no spread. Fit with "
                "dropout='nrsde' and p > 0.",
                stacklevel=3,
            )
            return np.stack([self._outputs(samples)] * n_samples)
        outputs = np.empty(shape)
        rng = new_rng(model.settings.seed if random_state is None else random_state)
        for done in range(0, n_samples, _MOST_COPIES):
            copies, seed = min(n_samples - done, _MOST_COPIES), int(rng.integers(2**62))
            model.settings = dataclasses.replace(model.settings, n_mc=int(copies), seed=seed)
            for positions, results in self._solved(samples, model, model.each_solve):
                outputs[positions, done : done + copies] = results
        return self._checked(outputs).swapaxes(0, 1)

    def _checked(self, outputs: ndarray, owners: ndarray | None = None) -> ndarray:
        """Refuse outputs that are not finite. `owners` has the sample of each, if they differ."""
        if not (finite := np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1)).all():
            position = finite.argmin() if owners is None else owners[finite.argmin()]
            raise ValueError(
                f"The model overflows on {self._noun} {position} of X, whose values or "
                "times are far outside the training range. Check their units."
            )
        return outputs
