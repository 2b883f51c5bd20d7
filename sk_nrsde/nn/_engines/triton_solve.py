"""The Triton solve, as a node of torch's autograd graph."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from sk_nrsde._kernels.operands import Form, Operands
from sk_nrsde._kernels.triton.tiling import MOST_STAGES, Sizes
from sk_nrsde.nn._engines.kernel import needs_gradient
from sk_nrsde.nn._transfers import constant


def path_by_triton(form: Form, given: Operands) -> Tensor:
    """The state at every grid point."""
    if needs_gradient(given.flat()):
        return _Solve.apply(form, form.gate, form.masks, *given.flat())
    return _Sweeps(form, given, training=False).forward()[0]


def launch(name: str, device: torch.device, programs: int, *arguments: Any, **options: Any) -> None:
    """Run one of the kernels."""
    from sk_nrsde._kernels.triton import time_loop

    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        getattr(time_loop, name)[(programs,)](*arguments, **options)


class _Sweeps:
    """The arguments that both kernels take."""

    def __init__(self, form: Form, given: Operands, training: bool) -> None:
        self._given = given
        self._training = training
        z0 = given.z0
        weights = given.network[::2]
        (self._rows, hidden) = z0.shape
        self._steps, self._series, self._stages, channels = given.dx.shape
        self._sizes = Sizes(hidden, len(weights[0]), len(weights) - 1, channels, z0.itemsize)
        drawn = form.gate, given.noise, form.masks
        self._drive = [*map(self._dense, [given.dx, *drawn])]
        self._ahead = constant(_ahead(form.tableau), z0)
        self._counts = [0 if x is None else x.shape[-2] for x in drawn]
        self._options = self._sizes.constants(training, interpreted=z0.is_cpu) | {
            "STAGES": self._stages,
            "GEOMETRIC": form.geometric,
            "PROPORTIONAL": form.proportional,
        }

    def forward(self) -> list[Tensor]:
        """The path and the tape."""
        given = self._given
        (hidden, width, depth, channels, _) = self._sizes
        first = given.network[0]
        biases = list(given.network[1::2])
        # In float32, torch's product would make a prediction depend on its batch.
        dtype = given.z0.dtype if self._training else torch.float64
        of_data = F.linear(*(x.to(dtype) for x in (given.u, first[:, hidden:], biases[0])))
        staged = self._steps * self._training, self._rows, self._stages
        shapes = (hidden,), (depth, width), (channels * hidden,)
        path = given.z0.new_empty(self._steps + 1, self._rows, hidden)
        tape = [given.z0.new_empty(*staged, *shape) for shape in shapes]
        start = map(self._dense, [given.z0, of_data, *(tape if self._training else [None] * 3)])
        tiles = (x if x is None else x.mT for x in self._tiles())
        network = map(self._dense, [*tiles, self._ahead, _stacked(biases[1:-1]), biases[-1]])
        counts = self._steps, self._rows, self._rows // self._series, *self._counts
        self._launch("forward", path, *start, *self._drive, *network, *counts, KEEPS=self._training)
        return [path, *tape]

    def backward(self, grad_path: Tensor, tape: Sequence[Tensor], wanted: Operands) -> Operands:
        """The gradients of a loss, given that of the path."""
        given = self._given
        (inputs, layers, columns) = tape
        of_z0 = given.z0.new_empty(given.z0.shape)
        of_noise = None if given.noise is None else given.z0.new_empty(given.noise.shape)
        of_field, of_layers, of_columns = grads = [torch.empty_like(x) for x in tape]
        outputs = grad_path.contiguous(), of_z0, self._dense(of_noise), *grads
        weights = map(self._dense, self._tiles())
        counts = (self._steps, self._rows, *self._counts)
        self._launch("backward", *outputs, *tape, *self._drive, *weights, self._ahead, *counts)

        hidden = self._sizes.hidden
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
        first, *middle, last = self._given.network[::2]
        hidden = self._sizes.hidden
        channels = self._sizes.channels
        units = self._options[f"{'HIDDEN'}_TILE"]
        cells = self._options[f"{'WIDTH'}_TILE"]
        group = self._options[f"{'CHANNEL'}_TILE"]
        last = _padded(last.unflatten(0, (-1, hidden)), channels + -channels % group, units, cells)
        return [
            _padded(first[:, :hidden], cells, units),
            _stacked([_padded(x, cells, cells) for x in middle]),
            last.reshape(-1, group * units, cells),
        ]

    def _dense(self, array: Tensor | None) -> Tensor:
        """A contiguous copy of an array, or any pointer for one that the kernel does not touch."""
        z0 = self._given.z0
        return constant((0.0,), z0) if array is None else array.to(z0.dtype).contiguous()

    def _launch(self, name: str, *arguments: object, **options: object) -> None:
        programs = -(-self._rows // self._options["ROWS"])
        launch(name, self._given.z0.device, programs, *arguments, **self._options, **options)


def _padded(array: Tensor, *shape: int) -> Tensor:
    extra = [x for size, own in zip(shape, array.shape, strict=True) for x in (size - own, 0)]
    return F.pad(array, extra[::-1]) if any(extra) else array


def _stacked(arrays: Sequence[Tensor]) -> Tensor | None:
    return torch.stack(list(arrays)) if len(arrays) > 1 else next(iter(arrays), None)


def _ahead(tableau: np.ndarray) -> tuple[float, ...]:
    """The entries below the diagonal in each stage's column of the tableau."""
    columns = (column[stage + 1 :] for stage, column in enumerate(tableau.T.tolist()))
    return tuple(x for column in columns for x in [*column, *[0.0] * MOST_STAGES][:MOST_STAGES])


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, form: Form, gate: Any, masks: Any, *tensors: Tensor | None) -> Tensor:
        path, *tape = _Sweeps(form, Operands.of(tensors), training=True).forward()
        ctx.form = form._replace(gate=None, masks=None)
        ctx.save_for_backward(gate, masks, *tape, *tensors)
        return path

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_path: Tensor) -> tuple[Tensor | None, ...]:
        gate, masks, *saved = ctx.saved_tensors
        sweeps = _Sweeps(ctx.form._replace(gate=gate, masks=masks), Operands.of(saved[3:]), True)
        grads = sweeps.backward(grad_path, saved[:3], Operands.of(ctx.needs_input_grad[3:]))
        return None, None, None, *grads.flat()
