"""Solve one series a few steps at a time, with the result of one whole solve."""

from dataclasses import replace
from typing import NamedTuple

import torch
from numpy import ndarray
from torch import Tensor

from sk_nrsde._files.records import record
from sk_nrsde.nn._draws import SharedDraws
from sk_nrsde.nn._staged_model import StagedModel
from sk_nrsde.nn._steps import Steps
from sk_nrsde.nn.controls import Control
from sk_nrsde.nn.gates import markov_chain
from sk_nrsde.nn.models import SeriesModel
from sk_nrsde.nn.regularizers import RenewalDropout
from sk_nrsde.nn.stepper import whole_path


@record("solver state")
class Progress(NamedTuple):
    """The state that later steps and the readout need. Most fields are (copies, hidden)."""

    z: Tensor
    integral: Tensor  # of z over time
    highest: Tensor
    gate: Tensor
    attention: tuple[Tensor, Tensor] | None  # its state, and the path that it weighs
    span: float = 0.0
    steps: int = 0
    stage: tuple[ndarray, Tensor] | None = None  # a channel stage's state, and its last signals

    def to(self, device: torch.device | str) -> "Progress":
        """Move the tensors to `device`."""
        attention = self.attention and (self.attention[0].to(device), self.attention[1].to(device))
        z, integral, highest, gate = (x.to(device) for x in self[:4])
        stage = self.stage and (self.stage[0], self.stage[1].to(device))
        return Progress(z, integral, highest, gate, attention, self.span, self.steps, stage)


def advanced(model: SeriesModel, control: Control, before: Progress | None) -> Progress:
    """Take the steps of `control`, which has no padding. `model` is a copy for prediction."""
    if not isinstance(model, StagedModel):
        return _solved(model, control, before)
    state = before.stage[0].copy() if before and before.stage else model.stage.new_state(1)
    control, now = model.staged(control, state)
    return _solved(model, control, before)._replace(stage=(state, now[-1].clone()))


def _solved(model: SeriesModel, control: Control, before: Progress | None) -> Progress:
    z0, control = model._scaled(control)
    if before is None:
        z = z0.repeat(max(model.copies, 1), 1)
        attention = None
        if model.attention:
            x0 = control.x0 * model.dx_scale
            attention = model.attention.initial(x0), x0
        before = Progress(z, torch.zeros_like(z.double()), z, torch.ones_like(z), attention)
    if not len(control.dt):
        return before
    gate = before.gate
    attention = before.attention
    if model.attention and attention:
        control, attention = model.attention._resumed(control, attention, model.settings.engine)
    steps = Steps.of(control)
    if model.copies:
        draws = SharedDraws(model.settings.seed, model.copies, before.steps)
        each = steps.dt.repeat(1, model.copies)
        steps = model._with_draws(steps._replace(dt=each), draws)._replace(dt=steps.dt)
        dropout = model.settings.regularizer
        if isinstance(dropout, RenewalDropout):
            chances = (x[..., None] for x in dropout._gate._transitions(each.to(steps.dx.dtype)))
            chain = markov_chain(
                draws.uniform(each, gate.shape[1]), next(chances), next(chances), gate
            )
            steps = steps._replace(gate=chain[:-1].to(steps.dx.dtype))
            gate = chain[-1]
    path = whole_path(model.field, before.z, steps, *model._how)
    integral = before.integral + (path[1:] * control.dt[..., None]).sum(0)
    span = before.span + float(control.dt.sum())
    count = before.steps + len(control.dt)
    highest = before.highest.maximum(path.amax(0))
    return Progress(path[-1].clone(), integral, highest, gate.clone(), attention, span, count)


def outputs_of(model: SeriesModel, progress: Progress) -> Tensor:
    """The model's (1, outputs)."""
    z = progress.z.double()
    mean = progress.integral / progress.span if progress.span else z
    pooled = [z] if model.settings.readout == "last" else [z, mean, progress.highest.double()]
    features = torch.cat(pooled, dim=1).mean(0, keepdim=True)
    if isinstance(model, StagedModel) and progress.stage:
        features = model.with_signals(features, progress.stage[1])
    return model._through_head(features, None)


def steps_after(control: Control, done: int, goes_on: bool) -> Control:
    """One series' steps but the first `done`, without padding. Its `x0` has their first time."""
    total = int(control.n_steps[0])
    x0 = control.x0.clone()
    x0[:, 0] += control.dt[:done].sum(0)
    readings = control.readings
    if readings is not None:
        readings = readings[done : total + 1].clone()
        if goes_on:  # The values at the first time have been read.
            readings[0, :, 1:] = torch.nan
    return replace(
        control,
        x0=x0,
        dt=control.dt[done:total],
        dx=control.dx[done:total],
        u=control.u[done:total],
        n_steps=control.n_steps - done,
        readings=readings,
    )
