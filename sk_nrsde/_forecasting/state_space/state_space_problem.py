"""A history as a training problem for the state-space model."""

from collections.abc import Callable

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._data.history import History
from sk_nrsde._data.limits import check_size
from sk_nrsde._forecasting.generative_estimator import GenerativeEstimator
from sk_nrsde._forecasting.state_space.examples import ExampleSource
from sk_nrsde._forecasting.state_space.origins import n_features
from sk_nrsde._preprocessing.history.state_space.structure import Structure
from sk_nrsde._serialization.codec import Tree
from sk_nrsde._training.batches import DeviceDataset, DrawnDataset
from sk_nrsde._training.rules import budget_of_state_space
from sk_nrsde.nn import ITDNoise
from sk_nrsde.nn._generative.state_space.network import Origins, Shape
from sk_nrsde.nn._generative.state_space.predictive_law import Examples, StateSpaceModel, Targets
from sk_nrsde.nn._generative.state_space.shocks import Shock
from sk_nrsde.nn._transfers import sent

# A window stands for several origins, and for more where they are cheap.
_CHANNEL_ORIGINS_A_WINDOW, _MOST_ORIGINS_A_WINDOW = 72, 8
_BYTES_A_CHANNEL = 20_000  # at one origin, with its targets and their gradients


class StateSpaceProblem:
    """Its attributes and methods are those of `WindowProblem`."""

    def __init__(
        self, structure: Structure, history: History, parameters: GenerativeEstimator
    ) -> None:
        self.encoder, self._parameters = structure, parameters
        self.grid, self._sequences = structure.lay_out(history)
        self.context = min(parameters.window, int(np.diff(self.grid.bounds).max()) - 1)
        self.residuals, self.varies = self._sequences.warped, structure.varies
        self.plan: Tree = {
            "values": int((~np.isnan(self.residuals[:, self.varies])).sum()),
            "rows": len(self.grid.t),
            "span": min(self.context * structure.step / structure.native, structure.span),
        }
        self.stretches = np.stack([self.grid.bounds[:-1], self.grid.bounds[1:] - 1])
        self._origins_a_window = int(
            np.clip(_CHANNEL_ORIGINS_A_WINDOW // len(self.varies), 1, _MOST_ORIGINS_A_WINDOW)
        )
        self.budget = budget_of_state_space(self.plan["values"])

    def check_size(self, model: torch.nn.Module) -> None:
        """Refuse a batch that `model` cannot hold."""
        origins, channels = self._parameters.batch_size * self._origins_a_window, len(self.varies)
        job = f"A batch of {origins:,} origins and {channels:,} channels"
        check_size(origins * channels * _BYTES_A_CHANNEL, job, "Lower batch_size")

    def dataset(
        self, stretches: ndarray, device: torch.device, rng: np.random.Generator | None
    ) -> DeviceDataset:
        """Examples from `stretches`: new ones for each update, or without `rng` always the same."""
        parameters, structure = self._parameters, self.encoder
        each = self._origins_a_window
        gate = parameters._gate(self.plan["span"]) if rng else None
        source = ExampleSource(
            structure,
            self._sequences,
            stretches,
            self.context,
            each * parameters.batch_size,
            rng or np.random.default_rng(0),
            gate,
            parameters.width,
        )
        windows = int(np.ceil(np.diff(stretches, axis=0) / self.context).sum())
        if rng:
            return DrawnDataset(
                lambda samples: _on(device, source.fresh(each * len(samples))),
                max(windows, parameters.batch_size),
                device,
            )
        source.refill()
        held = np.random.default_rng(0).permutation(source.size)[: source.size // each * each]
        held = held.reshape(-1, each)[: max(windows, parameters.batch_size)]
        return DrawnDataset(lambda x: _on(device, source.at(held[x].ravel())), len(held), device)


def _on(device: torch.device, examples: Examples) -> Examples:
    origins, targets = ([sent(x, device) for x in part] for part in examples)
    return Examples(Origins._make(origins), Targets._make(targets))


def state_space_model(
    structure: Structure,
    plan: Tree,
    parameters: GenerativeEstimator,
    make_noise: Callable[[int], ITDNoise | None],
    generator: torch.Generator,
) -> StateSpaceModel:
    """An untrained model, which is the Bayesian average of the bank."""
    noise, rates = map(torch.from_numpy, structure.sources())
    shape = Shape(
        noise,
        rates,
        n_features(structure),
        plan["values"],
        parameters.hidden_size,
        parameters.width,
        parameters.depth,
        tuple(structure.laws.tolist()),
        structure.blocks[0].regressors,
        structure.n_leads,
    )
    # The channels of a row are no independent evidence on the weights that join them.
    own, joining = (float(parameters.weight_decay) / max(plan[x], 1) for x in ("values", "rows"))
    return StateSpaceModel(shape, make_noise(len(Shock) * len(rates)), own, joining, generator)
