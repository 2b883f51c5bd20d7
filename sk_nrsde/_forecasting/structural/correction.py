"""From what a bank of filters knows at an origin, the law of each channel's future."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sk_nrsde._forecasting.structural.responses import ARRIVAL_TIMES, Source, variances
from sk_nrsde.nn._bounded import bounded
from sk_nrsde.nn._transfers import constant
from sk_nrsde.nn.fields import seeded_linear

SUMMARY = 8  # the first features of a channel, which the other channels read too
DEVIATIONS = VOLATILITY_SIGNS = 5
_MODES = len(ARRIVAL_TIMES)
_MOST_SHIFT = 4.0
_MOST_LOG_GAIN = 6.0
_CONTEXT_DROPOUT = 0.2
_ADAPTATION_GAIN = 3.0  # These few weights are well determined, so their prior is wider.
# How the noise follows each of `Origins.volatility`, for good and in passing.
_USUAL_ADAPTATION = ((0.4, 0.2), *[(0.0, 0.0)] * (VOLATILITY_SIGNS - 1))
# An effect that takes long to show has been seen few separate times. It gets half of its freedom
# from this many training values for each of its steps.
_VALUES_A_STEP = 500
_SLOW = 16.0  # the steps, for an output that acts at all horizons


class Origins(NamedTuple):
    """The network's inputs. Most begin with (origins, channels), in each series' own scale."""

    features: Tensor
    evidence: Tensor  # (filters, 2): each filter's log-likelihood, in the long run and lately
    log_variances: Tensor  # (filters,): the square of the scale that each has found
    volatility: Tensor  # the logarithms of three other estimates over it, and two mean surprises
    deviations: Tensor  # (DEVIATIONS,): how far some means of the past lie from the state
    uncertainty: Tensor  # the variance of the state's sum
    doubt: Tensor  # the variance of the logarithm of the squared scale
    count_features: Tensor  # for `CountHead`; there are none if all channels are real
    covariate_features: Tensor  # (origins, features), for `PastCovariateEffects`
    gate: Tensor  # (origins, units), of the hidden layer; it has no units if nothing is gated


class Corrected(NamedTuple):
    """The network's outputs. Each begins with (origins, channels)."""

    weights: Tensor  # (filters,), of their states
    state_gains: Tensor  # (filters,), of their covariances
    spread_gain: Tensor  # of the covariance between their states
    shifts: Tensor  # (modes,): the correction of the mean
    offsets: Tensor  # (modes,): that of a path, for a draw of 1
    noise: Tensor  # (sources,), as variances
    burst: Tensor  # the logarithm of a factor on that noise, which passes
    tail: Tensor  # the deviation of the logarithm of a path's variance


@dataclass(frozen=True)
class NetworkShape:
    """The sizes and the filters' noise from which the network is built."""

    noise: Tensor  # (channels, filters, sources): each filter's variances
    rates: Tensor  # (channels, sources + 1), as `variances` takes them
    features: int
    values: int  # in training
    shared_modes: int
    width: int
    depth: int
    laws: tuple[int, ...]  # of each channel
    regressors: int
    past_covariates: int


class Correction(nn.Module):
    """Weighs the filters, moves their state and scales their noise. Every output is bounded.

    With weights of 0 it is the Bayesian average of the filters.
    """

    noise: Tensor
    rates: Tensor
    freedom: Tensor

    def __init__(self, shape: NetworkShape, generator: torch.Generator | None) -> None:
        super().__init__()
        (channels, filters, _) = shape.noise.shape
        width = shape.width
        self.register_buffer("noise", shape.noise)
        self.register_buffer("rates", shape.rates)
        modes = torch.tensor(ARRIVAL_TIMES).clamp(min=1)
        slow = torch.tensor([_SLOW])
        steps = {
            "logits": slow.expand(filters),
            "shifts": modes,
            "pulls": modes.repeat_interleave(DEVIATIONS),
            "offsets": modes,
            "gains": slow.expand(len(Source)),
            "overall": torch.ones(1),
            "burst": torch.ones(1),
            "state": slow,
            "spread": slow,
            "tail": torch.ones(1),
        }
        self.parts = [len(x) for x in steps.values()]
        times = torch.cat(list(steps.values()))
        self.register_buffer("freedom", shape.values / (shape.values + _VALUES_A_STEP * times))
        outputs = len(times)
        sizes = [shape.features] + [width] * (shape.depth - 1)
        self.layers = nn.ModuleList(seeded_linear(x, width, generator) for x in sizes)
        self.output = seeded_linear(width, outputs, generator, gain=0.02)
        self.direct = nn.Parameter(torch.zeros(shape.features, outputs))
        self.embedding = nn.Parameter(torch.zeros(channels, width))
        self.usual = nn.Parameter(torch.zeros(channels, outputs))
        self.trust = nn.Parameter(torch.zeros(channels, 2))
        self.adaptation = nn.Parameter(torch.zeros(channels, VOLATILITY_SIGNS, 2))
        self.context = _Context(shape, generator) if channels > 1 else None

    def forward(self, origins: Origins, generator: torch.Generator | None = None) -> Corrected:
        """Return the law at each origin. Indices are origins, channels, filters and sources."""
        hidden = self.layers[0](origins.features) + self.embedding
        shared_shifts = 0
        if self.context is not None:
            from_others, shared_shifts = self.context(origins.features, generator)
            hidden = hidden + from_others
        for layer in self.layers[1:]:
            hidden = layer(F.silu(hidden))
        hidden = F.silu(hidden)
        if origins.gate.shape[1]:
            hidden = hidden * origins.gate[:, None]
        outputs = self.output(hidden) + origins.features @ self.direct * 0.3 + self.usual
        # `freedom` shrinks each output towards 0, the more the fewer values there were to fit it.
        parts = (outputs * self.freedom).split(self.parts, -1)
        freedom = self.freedom.split(self.parts, -1)
        logits, shifts, pulls, offsets, gains, overall, burst, state, spread, tail = parts

        # The filters' weights. At first they are the posterior ones, from the long-run evidence.
        trust = self.trust * freedom[0][0] + constant((0.5, 0.0), self.trust)
        weights = (2 * logits + (origins.evidence * trust[:, None]).sum(3)).softmax(2)

        # The noise, which follows the recent volatility.
        adaptation = _ADAPTATION_GAIN * self.adaptation + constant(_USUAL_ADAPTATION, trust)
        adapted = (origins.volatility[..., None] * adaptation).sum(2)
        overall = overall + adapted[..., :1]
        burst = burst[..., 0] + adapted[..., 1]
        scales = weights * (origins.log_variances + bounded(overall, _MOST_LOG_GAIN)).exp()
        noise = torch.einsum("ocf,cfs->ocs", scales, self.noise)

        # A shift is in deviations of the forecast, at the time that its mode takes to arrive.
        times = constant(ARRIVAL_TIMES, shifts).clamp(min=1)
        added = variances(self.rates[:, None], times.expand(len(self.rates), -1))
        usual = (added * self.noise[:, :1]).sum(2)
        # A series that another filter explains far better needs smaller corrections.
        likely = weights.detach() * origins.log_variances.exp()
        calm = (torch.einsum("ocf,cfs,cms->ocm", likely, self.noise, added) / usual).clamp(max=1)
        units = (calm * (usual + origins.uncertainty[..., None])).sqrt()
        units = units * (origins.volatility[..., :1] / 4).exp()
        # A pull moves the forecast a share of the way to a mean of the past.
        pulls = (pulls.unflatten(2, (_MODES, -1)) / 2).tanh() * origins.deviations[:, :, None]

        return Corrected(
            weights=weights,
            state_gains=scales * bounded(state, _MOST_LOG_GAIN).exp(),
            spread_gain=bounded(spread, _MOST_LOG_GAIN).exp()[..., 0],
            shifts=(
                units * bounded((shifts + shared_shifts * freedom[1]) / 2, _MOST_SHIFT)
                + pulls.sum(3)
            ),
            offsets=units * bounded(offsets / 2 + 0.03, _MOST_SHIFT),
            noise=noise * bounded(2 * gains, _MOST_LOG_GAIN).exp(),
            burst=bounded(burst, _MOST_LOG_GAIN),
            tail=2 * (tail[..., 0] + (origins.doubt.sqrt() / 2).clamp(0.1, 0.5).logit()).sigmoid(),
        )


class _Context(nn.Module):
    """What the channels tell one another, through a layer whose cost is linear in their number."""

    def __init__(self, shape: NetworkShape, generator: torch.Generator | None) -> None:
        super().__init__()
        channels = len(shape.rates)
        size = 2 * shape.width
        self.reader = seeded_linear(channels * SUMMARY, size, generator)
        self.mood = seeded_linear(size, shape.width, generator, gain=0.3)
        self.modes = seeded_linear(size, shape.shared_modes * _MODES, generator)
        self.loadings = nn.Parameter(torch.zeros(shape.shared_modes * _MODES, channels * _MODES))

    def forward(self, features: Tensor, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
        """An input to every channel's hidden layer, and the shared modes' shift of each."""
        hidden = F.silu(self.reader(features[..., :SUMMARY].flatten(1)))
        if self.training:
            kept = torch.rand(hidden.shape, generator=generator, device=hidden.device)
            hidden = hidden * (kept >= _CONTEXT_DROPOUT) / (1 - _CONTEXT_DROPOUT)
        shifts = self.modes(hidden) @ self.loadings * 0.3
        return self.mood(hidden)[:, None], shifts.unflatten(1, (-1, _MODES))
