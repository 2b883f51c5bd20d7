"""The arguments of the Triton kernels for a field that is an MLP."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from sk_nrsde._kernels.operands import Form, Operands
from sk_nrsde._kernels.triton.tiling import Sizes
from sk_nrsde.nn._engines.triton_launch import Sweeps, padded, rows_of


class NetworkSweeps(Sweeps):
    """The sweeps of ``tanh(MLP([z, u])) @ dx``."""

    kernels = "network_sweeps"

    def __init__(self, form: Form, given: Operands, training: bool) -> None:
        super().__init__(form, given, training)
        weights = given.network[::2]
        self._steps, self._series, self._stages, channels = given.dx.shape
        self._sizes = Sizes(
            hidden=self.hidden,
            width=len(weights[0]),
            depth=len(weights) - 1,
            channels=channels,
            itemsize=given.z0.itemsize,
        )
        self._drive = self.dense(given.dx, form.gate, given.noise, form.masks)
        self._counts = rows_of(form.gate, given.noise, form.masks)
        self.options = self._sizes.network_constants(training, interpreted=given.z0.is_cpu) | {
            "STAGES": self._stages,
            "GEOMETRIC": form.geometric,
            "PROPORTIONAL": form.proportional,
        }

    def forward(self) -> list[Tensor]:
        given = self.given
        hidden, width, depth, channels, _ = self._sizes
        first = given.network[0]
        biases = list(given.network[1::2])
        # In float32, torch's product would make a prediction depend on its batch.
        dtype = given.z0.dtype if self.training else torch.float64
        of_data = F.linear(*(x.to(dtype) for x in (given.u, first[:, hidden:], biases[0])))
        staged = self._steps * self.training, self.rows, self._stages
        shapes = (hidden,), (depth, width), (channels * hidden,)
        path = given.z0.new_empty(self._steps + 1, self.rows, hidden)
        tape = [given.z0.new_empty(*staged, *shape) for shape in shapes]
        tiles = (x if x is None else x.mT for x in self._tiles())
        self.run(
            "forward",
            *self.dense(path, given.z0, of_data, *tape),
            *self._drive,
            *self.dense(*tiles, self.ahead, _stacked(biases[1:-1]), biases[-1]),
            self._steps,
            self.rows,
            self.rows // self._series,
            *self._counts,
            KEEPS=self.training,
        )
        return [path, *tape]

    def backward(self, grad_path: Tensor, tape: Sequence[Tensor], wanted: Operands) -> Operands:
        given = self.given
        hidden = self.hidden
        inputs, layers, columns = tape
        of_z0 = given.z0.new_empty(given.z0.shape)
        of_noise = None if given.noise is None else given.z0.new_empty(given.noise.shape)
        of_field, of_layers, of_columns = (torch.empty_like(x) for x in tape)
        self.run(
            "backward",
            *self.dense(grad_path, of_z0, of_noise, of_field, of_layers, of_columns, *tape),
            *self._drive,
            *self.dense(*self._tiles(), self.ahead),
            self._steps,
            self.rows,
            *self._counts,
        )

        network = []
        reads = [torch.cat([inputs, given.u], dim=3), *layers.unbind(3)]
        biases = [*of_layers.sum((0, 1, 2)), of_columns.sum((0, 1, 2))]
        for x, grad, bias in zip(reads, [*of_layers.unbind(3), of_columns], biases, strict=True):
            network += [grad.flatten(0, 2).T @ x.flatten(0, 2), bias]
        of_u = of_dx = None
        if wanted.u:
            of_u = of_layers[..., 0, :] @ given.network[0][:, hidden:].to(of_layers.dtype)
        if wanted.dx:
            of_dx = (columns.unflatten(3, (-1, hidden)) @ of_field[..., None])[..., 0]
        return Operands(of_z0, of_u, of_dx, of_noise, network=network)

    def _tiles(self) -> list[Tensor | None]:
        """The first, the middle and the last weights, as padded (outputs, inputs) tiles."""
        first, *middle, last = self.given.network[::2]
        hidden = self.hidden
        channels = self._sizes.channels
        units = self.options["HIDDEN_TILE"]
        cells = self.options["WIDTH_TILE"]
        group = self.options["CHANNEL_TILE"]
        last = padded(last.unflatten(0, (-1, hidden)), channels + -channels % group, units, cells)
        return [
            padded(first[:, :hidden], cells, units),
            _stacked([padded(x, cells, cells) for x in middle]),
            last.reshape(-1, group * units, cells),
        ]


def _stacked(arrays: Sequence[Tensor]) -> Tensor | None:
    return torch.stack(list(arrays)) if len(arrays) > 1 else next(iter(arrays), None)
