"""Keep a module's averaged weights at points of its training, with their held-out answers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from skorch.callbacks import EarlyStopping
from torch import Tensor

from sk_nrsde._training.batches import Batches, DeviceDataset
from sk_nrsde._training.net import Net

_PLACES = np.array([0.1, 0.2, 0.35, 0.5, 0.7, 1])  # as shares of the updates
_FIRST_EPOCHS = 1.5  # A network cannot learn by heart what it has seen only once.
_AVERAGED_SHARE = 0.1  # of the updates so far
_STATISTICS_BATCHES = 8
_CLEARLY_WORSE = 4.0  # nats


class Checkpoint(NamedTuple):
    """A module's state after some epochs, and its outputs on data that it has not seen."""

    epochs: float
    state: dict[str, Tensor]
    outputs: ndarray


def state_of(module: torch.nn.Module) -> dict[str, Tensor]:
    """A copy of the module's weights and buffers."""
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


class Checkpoints(EarlyStopping):
    """Take checkpoints, and stop once two in a row are clearly worse than an earlier one.

    At a high learning rate the weights jitter, so a checkpoint holds their moving average.

    Parameters
    ----------
    answer
        Gives the net's outputs on the held-out data.
    misfit
        Scores those outputs, in nats.
    data
        The training data, on which batch normalisation is measured.
    """

    def __init__(
        self,
        answer: Callable[[Net], ndarray],
        misfit: Callable[[ndarray], float],
        data: DeviceDataset,
    ) -> None:
        super().__init__(patience=2)
        self.answer: Any = answer
        self.misfit: Any = misfit
        self.data: Any = data

    def on_train_begin(self, net: Net, **kwargs: Any) -> None:
        self.misses_ = 0
        self.taken_: Any = []
        self._least = np.inf
        self._updates = 0
        self._batches = len(Batches(self.data, net.batch_size))
        epochs = _PLACES * net.max_epochs
        epochs = epochs[epochs >= min(_FIRST_EPOCHS, net.max_epochs)]
        self._due = set(np.ceil(epochs * self._batches).tolist())
        self._weights: Any = [x.detach() for x in net.module_.parameters()]
        self._means: Any = [x.clone() for x in self._weights]

    def on_batch_end(self, net: Net, training: bool = False, **kwargs: Any) -> None:
        if not training:
            return
        self._updates += 1
        share = 1 / max(_AVERAGED_SHARE * self._updates, 1)
        torch._foreach_lerp_(self._means, self._weights, share)
        if self._updates in self._due:
            self._take(net)

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        if self.misses_ >= self.patience:
            raise KeyboardInterrupt

    def handed_over(self) -> list[Checkpoint]:
        """Return the checkpoints, and let go of them and the data, as a net keeps its callbacks."""
        taken = self.taken_
        self.answer = self.misfit = self.data = self._weights = self._means = self.taken_ = None
        return taken

    def _take(self, net: Net) -> None:
        current = state_of(net.module_)
        torch._foreach_copy_(self._weights, self._means)
        net.measure_batch_statistics(self.data, _STATISTICS_BATCHES)
        outputs = self.answer(net)
        self.taken_.append(
            Checkpoint(self._updates / self._batches, state_of(net.module_), outputs)
        )
        net.module_.train().load_state_dict(current)
        misfit = self.misfit(outputs)
        self._least = min(self._least, misfit)
        self.misses_ = self.misses_ + 1 if misfit > self._least + _CLEARLY_WORSE else 0
