"""The arguments of the Triton kernels for a field that is a GRU cell."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sk_nrsde._kernels.operands import Form, Operands
from sk_nrsde._kernels.triton.tiling import Sizes
from sk_nrsde.nn._engines.triton_launch import Sweeps, padded, rows_of

_RESET = 0
_CANDIDATE = 2


class CellSweeps(Sweeps):
    """The sweeps of GRU-ODE, and of the SDE that has it as its drift."""

    kernels = "cell_sweeps"

    def __init__(self, form: Form, given: Operands, training: bool) -> None:
        super().__init__(form, given, training)
        self._steps, self._series, self._stages, self._parts, _ = given.projections.shape
        sizes = Sizes.of_a_cell(self.hidden, given.z0.itemsize)
        self.options = sizes.cell_constants(training, interpreted=given.z0.is_cpu) | {
            "STAGES": self._stages,
            "PARTS": self._parts,
        }
        self._drive = self.dense(given.amounts, form.gate, given.noise)
        self._counts = rows_of(form.gate, given.noise)
        tile = self.options["TILE"]
        weights = given.cell_weight.unflatten(0, (self._parts, self.hidden))
        self._tiles = padded(weights, self._parts, tile, tile)

    def forward(self) -> list[Tensor]:
        given = self.given
        of_data = given.projections + given.cell_bias.view(self._parts, self.hidden)
        staged = self._steps * self.training, self.rows, self._stages
        path = given.z0.new_empty(self._steps + 1, self.rows, self.hidden)
        inputs = given.z0.new_empty(*staged, self.hidden)
        outputs = given.z0.new_empty(*staged, self._parts, self.hidden)
        self.run(
            "forward",
            *self.dense(path, given.z0, of_data, inputs, outputs),
            *self._drive,
            *self.dense(self._tiles.mT, self.ahead),
            self._steps,
            self.rows,
            self.rows // self._series,
            *self._counts,
            KEEPS=self.training,
        )
        return [path, inputs, outputs]

    def backward(self, grad_path: Tensor, tape: Sequence[Tensor], wanted: Operands) -> Operands:
        given = self.given
        inputs, outputs = tape
        of_z0 = given.z0.new_empty(given.z0.shape)
        of_noise = None if given.noise is None else given.z0.new_empty(given.noise.shape)
        of_amounts = torch.empty_like(inputs)
        of_data = torch.zeros_like(outputs)  # Only a step's first stage has a diffusion.
        self.run(
            "backward",
            *self.dense(grad_path, of_z0, of_noise, of_amounts, of_data, inputs, outputs),
            *self._drive,
            *self.dense(self._tiles, self.ahead),
            self._steps,
            self.rows,
            *self._counts,
        )

        reads = [inputs.flatten(0, 2)] * self._parts
        reads[_CANDIDATE] = (inputs * outputs[..., _RESET, :]).flatten(0, 2)
        of_parts = of_data.flatten(0, 2).unbind(1)
        return Operands(
            of_z0,
            noise=of_noise,
            projections=of_data,
            amounts=of_amounts.sum(3) if wanted.amounts else None,
            cell_weight=torch.cat([grad.T @ x for grad, x in zip(of_parts, reads, strict=True)]),
            cell_bias=of_data.sum((0, 1, 2)).flatten(),
        )
