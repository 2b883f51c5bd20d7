"""The ITD paper's comparison models, for series on one regular grid.

GRU-D's recurrence is that of PyPOTS, which has none of the others. Every network takes standardised
(batch, time, channels) values, which are 0 wherever their mask is.
"""

import math
from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

HIDDEN = 48
LATENT = 16
BATCH = 32


def mlp(inputs: int, outputs: int, width: int = HIDDEN) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, outputs))


def normal(output: Tensor) -> Normal:
    mean, spread = output.chunk(2, dim=-1)
    return Normal(mean, nn.functional.softplus(spread - 2) + 1e-3)


def minimize(net: nn.Module, loss: Callable[[], Tensor], updates: int, lr: float = 0.01) -> None:
    """Adam, with clipped gradients and one cycle of the learning rate."""
    optimizer = torch.optim.Adam(net.parameters(), lr)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, updates)
    for _ in range(updates):
        optimizer.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1)
        optimizer.step()
        schedule.step()


class GRUD(nn.Module):
    """Che et al. (2018). It generates complete series through a normal law for the next step."""

    def __init__(self, channels: int, length: int, series: int) -> None:
        from pypots.nn.modules.grud import BackboneGRUD

        super().__init__()
        self.recurrence = BackboneGRUD(length, channels, HIDDEN)
        self.head = mlp(HIDDEN, 2 * channels)
        self.shape = (length, channels)

    def _steps(self, x: Tensor) -> Normal:
        """The law of each value's change from the one before, given all before it."""
        self.recurrence.n_steps = x.shape[1]
        ones = torch.ones_like(x)
        return normal(self.head(self.recurrence(x, ones, ones / self.shape[0], 0, x)[0]))

    def loss(self, x: Tensor, shown: Tensor, known: Tensor) -> Tensor:
        return -self._steps(x).log_prob(x.diff(dim=1, prepend=0 * x[:, :1])).mean()

    def sample(self, n: int) -> Tensor:
        x = torch.zeros(n, *self.shape)
        for k in range(x.shape[1]):
            x[:, k] = x[:, k - 1] + self._steps(x[:, : k + 1]).sample()[:, k]
        return x


class VAE(nn.Module):
    """A standard normal prior, and normal errors of a learned size."""

    latent_shape: tuple[int, ...] = (LATENT,)

    def __init__(self, channels: int, length: int, series: int) -> None:
        super().__init__()
        self.times = torch.linspace(0, 1, length)[:, None]
        self.series = series
        self.log_error = nn.Parameter(torch.full((channels,), -1.0))
        self.build(channels)

    def build(self, channels: int) -> None:
        self.reader = nn.GRU(2 * channels, HIDDEN, batch_first=True, bidirectional=True)
        self.posterior = mlp(2 * HIDDEN, 2 * LATENT)

    def encode(self, x: Tensor, mask: Tensor) -> Normal:
        return normal(self.posterior(self.reader(torch.cat([x, mask], dim=2))[0].mean(1)))

    def decode(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def weight_divergence(self) -> Tensor | float:
        return 0.0

    def observed(self, z: Tensor) -> Normal:
        return Normal(self.decode(z), self.log_error.exp())

    def loss(self, x: Tensor, shown: Tensor, known: Tensor) -> Tensor:
        """Minus the bound on the `known` values, when the encoder sees the `shown` ones."""
        posterior = self.encode(x * shown, shown)
        fit = (self.observed(posterior.rsample()).log_prob(x) * known).sum()
        divergence = kl_divergence(posterior, Normal(0.0, 1.0)).sum()
        return (divergence + self.weight_divergence() * len(x) / self.series - fit) / x.numel()

    def sample(self, n: int) -> Tensor:
        return self.observed(torch.randn(n, *self.latent_shape)).sample()


class RNNVAE(VAE):
    """A GRU writes the series from one latent vector."""

    def build(self, channels: int) -> None:
        super().build(channels)
        self.writer = nn.GRU(LATENT + 1, HIDDEN, batch_first=True)
        self.output = nn.Linear(HIDDEN, channels)

    def decode(self, z: Tensor) -> Tensor:
        times = (4 * self.times - 2).expand(len(z), -1, -1)
        inputs = torch.cat([z[:, None].expand(-1, len(self.times), -1), times], dim=2)
        return self.output(self.writer(inputs)[0])


class ODE2VAE(VAE):
    """Yildiz et al. (2019): a second-order ODE whose acceleration has random weights.

    For the sake of gaps its encoder is a GRU, so only the initial state has a divergence term.
    """

    def build(self, channels: int) -> None:
        super().build(channels)
        self.weight_mean = nn.Parameter(0.2 * torch.randn(HIDDEN, LATENT + LATENT // 2))
        self.weight_log_scale = nn.Parameter(torch.full_like(self.weight_mean, -4.0))
        self.bias = nn.Parameter(torch.zeros(HIDDEN))
        self.output = mlp(LATENT // 2, channels)

    def _weights(self) -> Normal:
        return Normal(self.weight_mean, self.weight_log_scale.exp())

    def weight_divergence(self) -> Tensor:
        return kl_divergence(self._weights(), Normal(0.0, 1.0)).sum()

    def decode(self, z: Tensor) -> Tensor:
        first, second = self._weights().rsample().split(LATENT, dim=1)
        (position, velocity) = z.chunk(2, dim=1)
        dt = 4 / len(self.times)
        path = []
        for _ in self.times:
            path.append(position)
            hidden = (torch.cat([position, velocity], dim=1) @ first.T + self.bias).tanh()
            velocity = velocity + dt * hidden @ second
            position = position + dt * velocity
        return self.output(torch.stack(path, dim=1))


class TimeAttention(nn.Module):
    """Each channel's known values, averaged by the likeness of learned embeddings of time."""

    def __init__(self, inputs: int, outputs: int, heads: int = 2, size: int = 64) -> None:
        super().__init__()
        self.frequency = nn.Parameter(30 * torch.randn(heads, 1, size))
        self.phase = nn.Parameter(2 * math.pi * torch.rand(heads, 1, size))
        self.gain = nn.Parameter(torch.full((size,), 0.3))
        self.output = mlp(heads * inputs, outputs)

    def _embedded(self, times: Tensor) -> Tensor:
        angles = self.frequency * times + self.phase
        return torch.cat([angles[..., :1] / 30, angles[..., 1:].sin()], dim=2)

    def forward(self, queries: Tensor, keys: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        weights = ((self.gain * self._embedded(queries)) @ self._embedded(keys).mT).softmax(dim=2)
        sums, totals = (torch.einsum("hqk,bkc->bqhc", weights, y) for y in (x * mask, mask))
        return self.output((sums / (totals + 1e-6)).flatten(2))


class MTAND(VAE):
    """Shukla and Marlin (2021): a latent vector at each reference time, attended to both ways."""

    def build(self, channels: int) -> None:
        self.references = torch.linspace(0, 1, min(len(self.times), 48))[:, None]
        self.latent_shape = (len(self.references), LATENT)
        self.gather = TimeAttention(channels, HIDDEN)
        self.scatter = TimeAttention(2 * HIDDEN, channels)
        self.reader = nn.GRU(HIDDEN, HIDDEN, batch_first=True, bidirectional=True)
        self.writer = nn.GRU(LATENT, HIDDEN, batch_first=True, bidirectional=True)
        self.posterior = mlp(2 * HIDDEN, 2 * LATENT)

    def encode(self, x: Tensor, mask: Tensor) -> Normal:
        gathered = self.gather(self.references, self.times, x, mask)
        return normal(self.posterior(self.reader(gathered)[0]))

    def decode(self, z: Tensor) -> Tensor:
        states = self.writer(z)[0]
        return self.scatter(self.times, self.references, states, torch.ones_like(states))


RIVALS = {"GRU-D": GRUD, "RNN-VAE": RNNVAE, "ODE2VAE": ODE2VAE, "mTAND": MTAND}


class Rival:
    """One of the networks, on (series, channels, time) arrays with NaN."""

    def __init__(self, network: type, seed: int, updates: int = 600) -> None:
        self.network = network
        self.seed = seed
        self.updates = updates

    def _tensors(self, X: np.ndarray) -> tuple[Tensor, Tensor]:
        x = torch.tensor((X - self.mean) / self.std, dtype=torch.float32).mT
        return x.nan_to_num(), (~x.isnan()).float()

    def _array(self, x: Tensor) -> np.ndarray:
        return x.mT.numpy() * self.std + self.mean

    def fit(self, X: np.ndarray, hide: Callable[[np.ndarray], np.ndarray] = np.copy) -> Self:
        """Learn to give all of a batch from what `hide` leaves of it."""
        torch.manual_seed(self.seed)
        self.mean, self.std = (f(X, axis=(0, 2))[:, None] for f in (np.nanmean, np.nanstd))
        self.net = self.network(*X.shape[1:], len(X))
        rng = np.random.default_rng(self.seed)

        def loss() -> Tensor:
            batch = rng.choice(X, BATCH)
            x, known = self._tensors(batch)
            return self.net.loss(x, self._tensors(hide(batch))[1], known)

        minimize(self.net, loss, self.updates)
        return self

    @torch.no_grad()
    def sample(self, n: int) -> np.ndarray:
        return self._array(self.net.sample(n))

    @torch.no_grad()
    def complete(self, X: np.ndarray, draws: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean of every value given `X`, and draws of them."""
        posterior = self.net.encode(*self._tensors(X))
        laws = [self.net.observed(posterior.sample()) for _ in range(draws)]
        mean = torch.stack([law.mean for law in laws]).mean(0)
        return self._array(mean), self._array(torch.stack([law.sample() for law in laws]))
