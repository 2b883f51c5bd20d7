"""The fields of the CPU solve, as instructions: a network, a GRU cell and its diffusion.

A field returns its value with a function that carries a gradient back through it.
"""

from collections.abc import Callable
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import ndarray

from sk_nrsde._kernels.cpu import formulas as f
from sk_nrsde._kernels.cpu.program import Program

PullBack: TypeAlias = Callable[[ndarray], ndarray]
RESET, KEEP, CANDIDATE, DIFFUSION = range(4)


class Dense:
    """Some rows and columns of the weight `name` (outputs, inputs), and those rows of its bias."""

    def __init__(
        self, program: Program, name: str, rows: slice, columns: slice, has_bias: bool = True
    ) -> None:
        self._program = program
        self._name = name
        self._part = (rows, columns)
        weight = program.given[f"{name}.weight"]
        bias = program.given[f"{name}.bias"]
        weight = weight[rows, columns]
        outputs, inputs = weight.shape
        self.weight = program.copy(program.matrix(inputs, outputs), weight.T)
        self.bias = program.copy(program.matrix(1, outputs), bias[rows]) if has_bias else None
        if "grad weights" in program.given:
            self.transposed = program.copy(program.matrix(outputs, inputs), weight)
            self._sums = program.matrix(inputs + 1, outputs)

    def __call__(self, x: ndarray, kept: bool = False) -> ndarray:
        out = self._program.matrix(len(x), self.weight.shape[1], kept=kept)
        return self._program.product([out], self.bias, x, self.weight)

    def learn(self, x: ndarray, grad: ndarray) -> None:
        """Add to the gradients, for the input `x` and the output's `grad`."""
        program = self._program
        of_weight = self._sums[:-1]
        of_bias = self._sums[-1:]
        program.product([of_weight], of_weight, x.T, grad)
        if self.bias is not None:
            program.product([of_bias], of_bias, program.constant(1), grad)

    def pull_back(self, grad: ndarray, total: ndarray | None = None, *then: Any) -> ndarray:
        """The input's gradient, added to any `total`. `then` is a formula and its other inputs."""
        out = self._program.matrix(len(grad), len(self.weight)) if total is None else total
        return self._program.product([out], total, grad, self.transposed, *then)

    def hand_over(self) -> None:
        """Copy the gradients out."""
        program = self._program
        (rows, columns) = self._part
        program.copy(self._gradient("weight")[rows, columns], self._sums[:-1].T)
        if self.bias is not None:
            program.copy(self._gradient("bias")[rows], self._sums[-1])

    def _gradient(self, part: str) -> ndarray:
        """This layer's part of the gradients, which lie end to end in the weights' order."""
        given = self._program.given
        name = f"{self._name}.{part}"
        start = sum(given[x].size for x in takewhile(name.__ne__, given))
        return given["grad weights"][start : start + given[name].size].reshape(given[name].shape)


class Drive(NamedTuple):
    """What the rows of a block read in a step, besides ``u``. Any may be None."""

    dx: Any  # (rows, stages, channels)
    amounts: Any  # (rows, stages)
    projections: Any  # for each stage and part of the cell, (rows, hidden)
    masks: Any  # for each layer, (rows, width)
    gate: Any  # (rows, hidden), like the rest
    jump_gate: Any
    noise: Any


def for_each_row(program: Program, source: ndarray, rows: int, is_drawn: bool = False) -> ndarray:
    """A matrix with a row for each series, or each of fewer draws, as one of `rows` rows."""
    if len(source) == rows:
        return source
    target = program.matrix(rows, source.shape[1])
    shape = (-1, len(source)) if is_drawn else (len(source), -1)
    program.copy(target.reshape(*shape, source.shape[1]), source if is_drawn else source[:, None])
    return target


class Network:
    """``tanh(MLP([z, u])) @ dx``, which is multiplied by ``z`` if it is `geometric`."""

    def __init__(
        self, program: Program, size: int, depth: int, geometric: bool, kept: bool
    ) -> None:
        self._program = program
        self._geometric = geometric
        self._kept = kept
        whole = slice(None)
        channels = program.given["dx"].shape[2]
        reads_data = program.given["u"].shape[2] > 0
        self._of_data = Dense(program, "0", whole, slice(size, None)) if reads_data else None
        self._hidden = [Dense(program, "0", whole, slice(size), has_bias=not reads_data)]
        self._hidden += [Dense(program, str(n), whole, whole) for n in range(1, depth)]
        parts = (slice(size * n, size * n + size) for n in range(channels))
        self._columns = [Dense(program, str(depth), rows, whole) for rows in parts]
        self.layers = [*filter(None, [self._of_data]), *self._hidden, *self._columns]

    def __call__(self, z: ndarray, drive: Drive, stage: int) -> tuple[ndarray, PullBack]:
        program = self._program
        dx = drive.dx[:, stage]
        hidden = [z]
        for n, layer in enumerate(self._hidden):
            start = layer.bias
            if n == 0 and self._of_data:  # The copies of a series share this part.
                start = for_each_row(program, self._of_data(program.given["u"][:, stage]), len(z))
            x = program.matrix(len(z), layer.weight.shape[1], kept=self._kept)
            hidden.append(program.product([x], start, hidden[-1], layer.weight, f.relu))
            if drive.masks:
                program.apply(f.multiply, [x], x, drive.masks[n])
        field = program.matrix(*z.shape, kept=self._kept and self._geometric)
        columns = []
        so_far = program.matrix(z.shape[1])
        scratch = program.matrix(*z.shape)
        for n, layer in enumerate(self._columns):
            is_needed = self._kept or "grad z0" in program.given
            column = program.matrix(*z.shape, kept=self._kept) if is_needed else scratch
            factors = layer.bias, hidden[-1], layer.weight
            columns.append(
                program.product([column, field], *factors, f.tanh_column, dx[:, n], so_far)
            )
            so_far = field

        def pull_back(grad: ndarray) -> ndarray:
            grad_z = None
            if self._geometric:
                grad_z = program.apply(f.multiply, [program.matrix(*z.shape)], grad, field)
                grad = program.apply(f.multiply, [program.matrix(*z.shape)], grad, z)
            grad = self._through_columns(grad, columns, hidden[-1], drive, stage)
            return self._through_hidden(grad, grad_z, hidden, drive, stage)

        slope = program.apply(f.multiply, [scratch], field, z) if self._geometric else field
        return slope, pull_back

    def _through_columns(
        self, grad: ndarray, columns: list[ndarray], x: ndarray, drive: Drive, stage: int
    ) -> ndarray:
        """The gradient of the last hidden layer `x`, before its ReLU."""
        program = self._program
        total = None
        scratch = program.matrix(*grad.shape)
        for n, (layer, column) in enumerate(zip(self._columns, columns, strict=True)):
            if "grad dx" in program.given:
                products = program.apply(f.multiply, [scratch], grad, column)
                program.row_sums(program.given["grad dx"][:, stage, n], products)
            own = program.apply(f.tanh_backward, [scratch], grad, column, drive.dx[:, stage, n])
            layer.learn(x, own)
            is_last = layer is self._columns[-1]
            total = layer.pull_back(own, total, *(f.relu_backward, x) * is_last)
        assert total is not None
        return total

    def _through_hidden(
        self, grad: ndarray, grad_z: ndarray | None, inputs: list[ndarray], drive: Drive, stage: int
    ) -> ndarray:
        program = self._program
        for n, layer in reversed(list(enumerate(self._hidden))):
            if drive.masks:
                program.apply(f.multiply, [grad], grad, drive.masks[n])
            layer.learn(inputs[n], grad)
            if n:
                grad = layer.pull_back(grad, None, f.relu_backward, inputs[n])
        if self._of_data:
            self._of_data.learn(program.given["u"][:, stage], grad)
            if "grad u" in program.given:
                program.copy(program.given["grad u"][:, stage], self._of_data.pull_back(grad))
        return self._hidden[0].pull_back(grad, grad_z)


class Cell:
    """The change ``min((1 - keep) * amount, 1) * (candidate - z)``.

    In a jump the reset acts after the candidate's weights, as in torch's GRUCell.
    """

    def __init__(self, program: Program, size: int, is_jump: bool, kept: bool) -> None:
        self._program = program
        self._is_jump = is_jump
        self._kept = kept
        parts = (slice(n, n + size) for n in np.arange(3) * size)
        self.layers = [Dense(program, "cell", rows, slice(None)) for rows in parts]

    def __call__(self, z: ndarray, drive: Drive, stage: int) -> tuple[ndarray, PullBack]:
        program = self._program
        layers = self.layers
        data = drive.projections[stage]
        amount = drive.amounts[:, stage]

        def new(kept: bool = False) -> ndarray:
            return program.matrix(*z.shape, kept=kept and self._kept)

        reset = program.apply(f.sigmoid, [new(kept=True)], layers[RESET](z), data[RESET])
        keep = program.apply(f.sigmoid, [new(kept=True)], layers[KEEP](z), data[KEEP])
        if self._is_jump:
            between = layers[CANDIDATE](z, self._kept)
            of_state = program.apply(f.multiply, [new()], reset, between)
        else:
            between = program.apply(f.multiply, [new(kept=True)], reset, z)
            of_state = layers[CANDIDATE](between)
        candidate = new(kept=True)
        change = new()
        outputs = candidate, change
        program.apply(f.cell_change, outputs, of_state, data[CANDIDATE], keep, z, amount)

        def pull_back(grad: ndarray) -> ndarray:
            grad_z, of_keep, of_candidate, of_amount = grads = [new() for _ in range(4)]
            program.apply(f.cell_change_backward, grads, grad, candidate, keep, z, amount)
            program.row_sums(program.given["grad amounts"][:, stage], of_amount)
            if self._is_jump:
                of_reset = program.apply(f.sigmoid_backward, [new()], of_candidate, between, reset)
                of_between = program.apply(f.multiply, [new()], of_candidate, reset)
                layers[CANDIDATE].learn(z, of_between)
                layers[CANDIDATE].pull_back(of_between, grad_z)
            else:
                layers[CANDIDATE].learn(between, of_candidate)
                of_between = layers[CANDIDATE].pull_back(of_candidate)
                of_reset = program.apply(f.sigmoid_backward, [new()], of_between, z, reset)
                program.apply(f.add_product, [grad_z], grad_z, of_between, reset)
            for n, own in enumerate([of_reset, of_keep, of_candidate]):
                program.copy(program.given["grad projections"][:, stage, n], own)
                if n != CANDIDATE:
                    layers[n].learn(z, own)
                    layers[n].pull_back(own, grad_z)
            return grad_z

        return change, pull_back


class Diffusion:
    """The noise times ``sigmoid(W z + data)``, whose weights are the cell's fourth part."""

    def __init__(self, program: Program, size: int, kept: bool) -> None:
        self._program = program
        self._kept = kept
        self.layer = Dense(program, "cell", slice(DIFFUSION * size, None), slice(None))

    def __call__(self, z: ndarray, drive: Drive) -> tuple[ndarray, PullBack]:
        program = self._program
        factor = program.matrix(*z.shape, kept=self._kept)
        program.apply(f.sigmoid, [factor], self.layer(z), drive.projections[0][DIFFUSION])
        shock = program.apply(f.multiply, [program.matrix(*z.shape)], factor, drive.noise)

        def pull_back(grad: ndarray) -> ndarray:
            scratch = program.matrix(*z.shape)
            of_noise = program.apply(f.multiply, [scratch], grad, factor)
            program.copy(program.given["grad noise"], of_noise)
            own = program.apply(f.sigmoid_backward, [scratch], grad, drive.noise, factor)
            # Ito's integral reads the diffusion at the first stage alone.
            of_data = program.given["grad projections"][:, :, DIFFUSION]
            program.copy(of_data[:, 0], own)
            if of_data.shape[1] > 1:
                program.copy(of_data[:, 1:], program.matrix(z.shape[1]))
            self.layer.learn(z, own)
            return self.layer.pull_back(own)

        return shock, pull_back
