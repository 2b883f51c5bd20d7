"""The forward and reverse sweeps of a gated Runge-Kutta solve, on one block of rows.

The field is a network, or else a cell. With both, the cell is a jump after each step. A sweep
gives the whole ``path``, or else a ``readout``: the last state and, if there are ``shares``, the
mean and the maximum.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from sk_nrsde._kernels.cpu import formulas as f
from sk_nrsde._kernels.cpu.layers import Cell, Diffusion, Drive, Network, PullBack, for_each_row
from sk_nrsde._kernels.cpu.program import Program


class Plan(NamedTuple):
    """What a sweep depends on, besides the layouts of its arrays."""

    tableau: tuple[tuple[float, ...], ...]  # Butcher's a, then b as the last row
    depth: int  # of the network; 0 if there is none
    geometric: bool
    proportional: bool
    keeps_states: bool = False  # for the reverse sweep
    keeps_activations: bool = False  # which that would otherwise compute again


def forward(program: Program, plan: Plan) -> None:
    """Write the sweep from ``z0``."""
    given = program.given
    stepper = _Stepper(program, plan)
    z = program.copy(stepper.new(), given["z0"])
    pools = "shares" in given
    if pools:
        pooled = mean, lost, top = stepper.new(), stepper.new(), program.copy(stepper.new(), z)
        program.apply(f.pool, pooled, *pooled, z, stepper.by_row("first share")[:, 0])
    with program.each_step():
        stepper.step(z, stepper.kept_state(z), stepper.drive())
        if "path" in given:
            program.copy(given["path"], z)
        if pools:
            program.apply(f.pool, pooled, *pooled, z, stepper.by_row("shares")[:, 0])
    if "readout" in given:
        parts = [z, stepper.add(mean, mean, lost), top] if pools else [z]
        for target, part in zip(np.hsplit(given["readout"], len(parts)), parts, strict=True):
            program.copy(target, part)


def backward(program: Program, plan: Plan) -> None:
    """Write the reverse sweep. A step's ``shares`` and ``grad path`` are those of its start."""
    given = program.given
    stepper = _Stepper(program, plan)
    pools = "shares" in given
    parts = np.hsplit(given["grad readout"], 3 if pools else 1)
    grad_z, *of_pools = (program.copy(stepper.new(), part) for part in parts)
    if pools:
        of_mean, of_top = of_pools
        last, _, top = map(program.in_vectors, np.hsplit(given["readout"], 3))
        grads = grad_z, of_top
        program.apply(f.pool_backward, grads, *grads, of_mean, top, last, given["last share"][:, 0])
    with program.each_step():
        with program.done_already():
            z = stepper.kept_state(grad_z)
        drive = stepper.drive()
        with program.done_already() if plan.keeps_activations else nullcontext():
            pull_back = stepper.step(stepper.new(), z, drive)
        pull_back(grad_z)
        if "grad path" in given:
            stepper.add(grad_z, grad_z, program.in_vectors(given["grad path"]))
        if pools:
            program.apply(f.pool_backward, grads, *grads, of_mean, top, z, given["shares"][:, 0])
    program.copy(given["grad z0"], grad_z)
    for layer in stepper.layers:
        layer.hand_over()


class _Stepper:
    def __init__(self, program: Program, plan: Plan) -> None:
        self._program = program
        self._plan = plan
        kept = plan.keeps_activations
        self._rows, self._size = program.given["z0"].shape
        fields: list[Network | Cell] = []
        if plan.depth:
            fields.append(Network(program, self._size, plan.depth, plan.geometric, kept))
        if "amounts" in program.given:
            fields.append(Cell(program, self._size, bool(plan.depth), kept))
        self._field, self._jump = [*fields, None][:2]
        self.layers = [layer for field in fields for layer in field.layers]
        self._diffusion = None
        if "noise" in program.given and not plan.depth:
            self._diffusion = Diffusion(program, self._size, kept)
            self.layers.append(self._diffusion.layer)

    def new(self, kept: bool = False) -> ndarray:
        return self._program.matrix(self._rows, self._size, kept=kept)

    def add(self, out: ndarray, total: ndarray, term: ndarray, weight: float = 1) -> ndarray:
        return self._program.apply(f.add_scaled, [out], total, term, self._program.constant(weight))

    def by_row(self, name: str) -> ndarray:
        """A matrix that is given for each series."""
        return for_each_row(self._program, self._program.given[name], self._rows)

    def kept_state(self, z: ndarray) -> ndarray:
        """A copy of `z`, which the step does not change."""
        zeros = self._program.matrix(self._size)  # Adding them also fills the tape's padding.
        return self.add(self.new(self._plan.keeps_states), z, zeros)

    def drive(self) -> Drive:
        program = self._program
        given = self._program.given
        rows = self._rows

        def vectors(source: ndarray, is_drawn: bool = True) -> ndarray:
            if len(source) == rows:
                return program.in_vectors(source)
            return for_each_row(program, source, rows, is_drawn)

        dx = amounts = projections = None
        if "dx" in given:
            dx = given["dx"]
            if len(dx) < rows:
                dx = for_each_row(program, dx.reshape(len(dx), -1), rows).reshape(
                    rows, *dx.shape[1:]
                )
        if "amounts" in given:
            amounts = self.by_row("amounts")
            stages = given["projections"].transpose(1, 2, 0, 3)
            projections = [[vectors(part, is_drawn=False) for part in stage] for stage in stages]
        masks = [vectors(mask) for mask in given.get("masks", ())]
        drawn = (vectors(given[x]) if x in given else None for x in ("gate", "jump_gate", "noise"))
        return Drive(dx, amounts, projections, masks, *drawn)

    def step(self, out: ndarray, z: ndarray, drive: Drive) -> PullBack:
        """Set `out` to the state after `z`. The result carries a gradient back, in place."""
        program = self._program
        (*a, b) = self._plan.tableau
        kept = self._plan.keeps_activations
        assert self._field is not None
        slopes: list[ndarray] = []
        stages = []
        for stage, weights in enumerate(a):
            x = self._combined(self.new(kept), z, slopes, weights) if any(weights) else z
            slope, pull_back = self._field(x, drive, stage)
            slopes.append(self._gated(slope, drive.gate))
            stages.append(pull_back)
        moved = self._combined(self.new(kept) if self._jump else out, z, slopes, b)
        if self._diffusion:
            shock, through_diffusion = self._diffusion(z, drive)
            self.add(moved, moved, self._gated(shock, drive.gate))
        elif drive.noise is not None:
            noise = self._gated(drive.noise, drive.gate)
            if self._plan.proportional:
                program.apply(f.add_product, [moved], moved, noise, z)
            else:
                self.add(moved, moved, noise)
        if self._jump:
            jump, through_jump = self._jump(moved, drive, 0)
            self.add(out, moved, self._gated(jump, drive.jump_gate))

        def step_back(grad_z: ndarray) -> ndarray:
            if self._jump:
                self.add(grad_z, grad_z, through_jump(self._gated(grad_z, drive.jump_gate)))
            later: list[ndarray] = []
            for stage in reversed(range(len(a))):
                # A slope feeds the next state through b, and later stages through a column of a.
                weights = [row[stage] for row in (*a[stage + 1 :], b)]
                grad = grad_z
                if weights != [1]:
                    zeros = program.matrix(self._size)
                    grad = self._combined(self.new(), zeros, [*later, grad_z], weights)
                later.insert(0, stages[stage](self._gated(grad, drive.gate)))
            if self._diffusion:
                later.append(through_diffusion(self._gated(grad_z, drive.gate)))
            elif drive.noise is not None:
                self._through_noise(grad_z, z, drive)
            return self._combined(grad_z, grad_z, later, [1] * len(later))

        return step_back

    def _through_noise(self, grad_z: ndarray, z: ndarray, drive: Drive) -> None:
        program = self._program
        grad = self._gated(grad_z, drive.gate)
        program.copy(
            program.given["grad noise"], self._gated(grad, z) if self._plan.proportional else grad
        )
        if self._plan.proportional:
            program.apply(f.add_product, [grad_z], grad_z, grad, drive.noise)

    def _gated(self, change: ndarray, gate: Any) -> ndarray:
        if gate is None:
            return change
        return self._program.apply(f.multiply, [self.new()], change, gate)

    def _combined(
        self, out: ndarray, start: ndarray, terms: Sequence[ndarray], weights: Sequence[float]
    ) -> ndarray:
        """``out = start + sum(weights * terms)``."""
        for term, weight in zip(terms, weights, strict=False):
            if weight:
                start = self.add(out, start, term, weight)
        return start
