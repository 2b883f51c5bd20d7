"""The ITD paper's own objective beside the package's, on the jump process.

The paper keeps the Latent SDE's loss, whose divergence is Girsanov's ``|u|^2 dt / 2``, and puts
the output of a dropout network in the place of the Brownian increment.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Normal

from studies.generators import OURS, PATHS, likeness, make, split
from studies.harness import Row, Study, grid
from studies.rivals import BATCH, minimize, mlp
from studies.tables import summary

LITERAL = {"Paper's loss, Brownian noise": False, "Paper's loss, dropout noise": True}
MODELS = [*LITERAL, "Latent SDE, Girsanov", "Latent SDE + ITD"]
SCORED = 100
COLUMNS = ["Bound", "Deviation of the noise", "Cover of 90%", "Path MMD", "Increment MMD"]


class LiteralSDE(nn.Module):
    """One Euler step for each value of (batch, time) paths, in units of their usual increment."""

    def __init__(self, dropout: bool, scale: float) -> None:
        super().__init__()
        self.prior = mlp(1, 2, 32)
        self.posterior = mlp(2, 1, 32)
        self.scale = scale
        self.log_error = nn.Parameter(torch.zeros(()))
        self.source = None
        if dropout:
            layers = [nn.Linear(1, 128), nn.ReLU(), nn.Dropout(), nn.Linear(128, 128), nn.ReLU()]
            self.source = nn.Sequential(*layers, nn.Dropout(), nn.Linear(128, 1))

    def noise(self, *shape: int) -> Tensor:
        return self.source(torch.ones(*shape, 1)) if self.source else torch.randn(*shape, 1)

    def _fields(self, w: Tensor) -> tuple[Tensor, Tensor]:
        drift, diffusion = self.prior(w * self.scale).chunk(2, dim=-1)
        return drift, nn.functional.softplus(diffusion) + 1e-3

    def bound(self, y: Tensor) -> Tensor:
        """The objective, for each value."""
        w = y[:, :1]
        total = torch.zeros(())
        for goal, noise in zip(y.T[1:, :, None], self.noise(y.shape[1] - 1, len(y)), strict=True):
            drift, diffusion = self._fields(w)
            steered = (goal - w) * self.posterior(
                torch.cat([w * self.scale, goal - w], 1)
            ).sigmoid()
            w = w + steered + diffusion * noise
            fit = Normal(w, self.log_error.exp(), validate_args=False).log_prob(goal)
            total = total + (fit - ((steered - drift) / diffusion).square() / 2).mean()
        return total / (y.shape[1] - 1)

    def sample(self, start: Tensor, steps: int) -> Tensor:
        path = [start]
        for noise in self.noise(steps, len(start)):
            drift, diffusion = self._fields(path[-1])
            path.append(path[-1] + drift + diffusion * noise)
        return Normal(torch.cat(path, dim=1), self.log_error.exp()).sample()


def literal(
    train: np.ndarray, test: np.ndarray, dropout: bool, seed: int, updates: int = 300
) -> tuple[np.ndarray, Row]:
    torch.manual_seed(seed)
    scale = float(np.diff(train).std())
    net = LiteralSDE(dropout, scale)
    y, held = (torch.tensor(x[:, 0] / scale, dtype=torch.float32) for x in (train, test))
    minimize(net, lambda: -net.bound(y[torch.randint(len(y), (BATCH,))]), updates, lr=0.03)
    with torch.no_grad():
        made = scale * net.sample(y[:, :1], y.shape[1] - 1)[:, None].numpy()
        bound = float(net.bound(held[:SCORED])) - np.log(scale)
        deviation = float(net.noise(10_000).std())
    return made, {"Bound": bound, "Deviation of the noise": deviation}


def score(_: Path, model: str, seed: int, **params: Any) -> Row:
    train, test = split("jump", seed)
    if model in OURS:
        fitted = make(model, seed, **params).fit(train)
        made = fitted.sample(PATHS)
        row = {"Bound": fitted.score_samples(test[:SCORED]).mean() / (test.shape[2] - 1)}
    else:
        made, row = literal(train, test, LITERAL[model], seed, **params)
    low, high = np.quantile(made[..., 1:], [0.05, 0.95], axis=0)
    covered = (low <= test[..., 1:]) & (test[..., 1:] <= high)
    return (
        dict.fromkeys(COLUMNS, np.nan) | row | likeness(test, made) | {COLUMNS[2]: covered.mean()}
    )


STUDIES = {
    "itd-objective": Study(
        score, lambda _: grid(model=MODELS), lambda runs: summary(runs, "model", COLUMNS, 2), 2
    )
}
