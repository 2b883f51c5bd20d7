"""A fitted model's outputs, in chunks and in float64."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._base.parameters import check_count
from sk_nrsde._base.runtime import new_rng
from sk_nrsde._data.argument_types import Data, Seed
from sk_nrsde._data.limits import check_size
from sk_nrsde._linear_memory.linear_memory import LinearMemory
from sk_nrsde._supervised.inputs import Input
from sk_nrsde._supervised.tasks import Samples
from sk_nrsde._training.net import Net
from sk_nrsde.nn.models import Model

_MOST_COPIES = 50


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A trained net, with the layout and the encoder that `source` gave in its fit."""

    source: Input
    layout: Any
    encoder: Any
    net: Net
    memory: LinearMemory | None
    n_mc: int

    def read(self, X: Data) -> Samples:
        """Convert `X` for a prediction."""
        samples = self.source.reader.read(X, self.layout)[0]
        self.source.checks.of_prediction(self.encoder, samples)
        return samples

    @torch.inference_mode(False)
    def model(self, n_mc: int | None = None) -> Model:
        """A copy of the torch model for prediction."""
        return self.net.module_.for_prediction(self.n_mc if n_mc is None else n_mc)

    def solved(
        self, samples: Samples, model: Model, call: Callable[..., torch.Tensor]
    ) -> Iterator[tuple[ndarray, ndarray]]:
        """Yield positions among `samples`, and what `call` makes of them, as float64."""
        self.source.checks.of_solve(self.encoder, samples, model)
        chunks = self.encoder.chunks(samples, copies=model.copies)
        while True:
            # Some of torchsde's methods differentiate the diffusion.
            with torch.inference_mode(False), torch.no_grad(), self.source.builder.threads(model):
                chunk = next(chunks, None)
                if chunk is None:
                    return
                results = call(chunk[1].to(self.net.device, torch.float64)).cpu().numpy()
            yield chunk[0], results

    def __call__(self, X: Data) -> ndarray:
        return self.outputs(self.read(X))

    def outputs(self, samples: Samples) -> ndarray:
        """The model's (samples, outputs)."""
        return self.checked(self._joined(self.final_outputs(samples, self.model()), samples))

    def final_outputs(self, samples: Samples, model: Model) -> ndarray:
        """The outputs of the network alone, which may not be finite."""
        outputs = np.empty((len(samples), model.head.linear.out_features))
        for positions, results in self.solved(samples, model, model):
            outputs[positions] = results
        return outputs

    def features(self, samples: Samples) -> ndarray:
        """What the network's linear head reads."""
        model = self.model()
        features = np.empty((len(samples), model.head.linear.in_features))
        for positions, results in self.solved(samples, model, model.embedded):
            features[positions] = results
        return self.checked(features)

    def sampled_outputs(self, samples: Samples, n_samples: int, random_state: Seed) -> ndarray:
        """The (n_samples, samples, outputs) of single solves, whose draws all samples share."""
        check_count(n_samples, "n_samples")
        model = self.model(1)
        shape = (len(samples), int(n_samples), model.head.linear.out_features)
        job = f"{n_samples:,} draws for each {self.source.reader.noun} of {len(samples):,}"
        check_size(8 * math.prod(shape), job, "Ask for fewer")
        if not model.copies:
            warnings.warn(
                "Nothing is random in this model's predictions, so they have no spread. Fit with "
                "dropout='nrsde' and p > 0.",
                stacklevel=3,
            )
            return np.stack([self.outputs(samples)] * n_samples)
        outputs = np.empty(shape)
        rng = new_rng(model.settings.seed if random_state is None else random_state)
        for done in range(0, n_samples, _MOST_COPIES):
            copies = min(n_samples - done, _MOST_COPIES)
            seed = int(rng.integers(2**62))
            model.settings = dataclasses.replace(model.settings, n_mc=int(copies), seed=seed)
            for positions, results in self.solved(samples, model, model.each_solve):
                outputs[positions, done : done + copies] = results
        outputs = self._joined(outputs.swapaxes(0, 1), samples)
        return self.checked(outputs.swapaxes(0, 1)).swapaxes(0, 1)

    def _joined(self, outputs: ndarray, samples: Any) -> ndarray:
        device = torch.device(self.net.device)
        return self.memory.joined(outputs, samples, device) if self.memory else outputs

    def checked(self, outputs: ndarray, owners: ndarray | None = None) -> ndarray:
        """Refuse outputs that are not finite. `owners` has the sample of each, if they differ."""
        finite = np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1)
        if not finite.all():
            position = finite.argmin() if owners is None else owners[finite.argmin()]
            raise ValueError(
                f"The model overflows on {self.source.reader.noun} {position} of X, whose values "
                "or times are far outside the training range. Check their units."
            )
        return outputs
