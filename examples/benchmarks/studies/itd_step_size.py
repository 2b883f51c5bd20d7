"""The claim in the ITD paper's title: the error of Euler's method against its step.

A process is seen at each step, and a one-step model is fitted by its likelihood. The error is the
Kolmogorov-Smirnov distance between that model's value at time 1 and the true one.
"""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
from scipy import stats
from torch import Tensor, nn
from torch.distributions import Normal

from sk_nrsde.datasets import make_process
from sk_nrsde.nn import ITDNoise
from studies.harness import Row, Study, grid
from studies.rivals import minimize, mlp
from studies.tables import effect, markdown, spread

PROCESSES = {
    "GBM, sigma = 0.2": ("gbm", {}),
    "GBM, sigma = 0.8": ("gbm", {"sigma": 0.8}),
    "Jump": ("jump", {}),
}
SOURCES = ["Brownian", "ITD", "The truth"]
PATHS = 20_000


class EulerStep(nn.Module):
    """``x (1 + f(x) dt + g(x) noise)``, since all the processes scale with their state."""

    def __init__(self, dt: float, itd: bool) -> None:
        super().__init__()
        self.dt = dt
        self.fields = mlp(1, 2, 16)
        self.noise = ITDNoise(1, step=dt) if itd else None

    def _law(self, x: Tensor) -> tuple[Tensor, Tensor]:
        drift, diffusion = (0.3 * self.fields(x.asinh())).chunk(2, dim=1)
        return x * (1 + drift * self.dt), 0.3 * x.abs() * diffusion.exp()

    def log_prob(self, x: Tensor, later: Tensor) -> Tensor:
        center, scale = self._law(x)
        if self.noise is None:
            return Normal(center, scale * self.dt**0.5).log_prob(later)
        dt = torch.full((len(x),), self.dt)
        return self.noise.log_prob((later - center) / scale, dt) - scale.log()

    def forward(self, x: Tensor) -> Tensor:
        center, scale = self._law(x)
        if self.noise is None:
            return center + scale * self.dt**0.5 * torch.randn_like(x)
        return center + scale * self.noise(torch.full((1, len(x)), self.dt))[0]


def errors(_: Path, process: str, steps: int, seed: int, updates: int = 600) -> Row:
    torch.manual_seed(seed)
    name, params = PROCESSES[process]
    paths = make_process(name, 2 * PATHS, n_steps=steps, random_state=seed, **params)
    train, test = torch.tensor(paths[:, 0], dtype=torch.float32).chunk(2)
    pairs = train.unfold(1, 2, 1).reshape(-1, 2)

    def end(itd: bool) -> Tensor:
        step = EulerStep(1 / steps, itd)

        def loss() -> Tensor:
            return -step.log_prob(*pairs[torch.randint(len(pairs), (4096,))].chunk(2, 1)).mean()

        minimize(step, loss, updates, lr=0.005)
        with torch.no_grad():
            return nn.Sequential(*[step] * steps)(train[:, :1])[:, 0]

    ends = zip(SOURCES, (end(False), end(True), train[:, -1]), strict=True)
    return {source: stats.ks_2samp(x, test[:, -1]).statistic for source, x in ends}


def report(runs: pd.DataFrame) -> str:
    rows = {
        name: {x: spread(part[x]) for x in SOURCES}
        | effect(part["ITD"] - part["Brownian"], "Change with ITD")
        for name, part in runs.groupby("process")
    }
    return markdown(rows, "Over all steps")


def draw(runs: pd.DataFrame) -> Any:
    from matplotlib.figure import Figure

    figure = Figure((9, 3), layout="constrained")
    groups = runs.groupby("process")
    panels = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    for axes, (name, part) in zip(panels, groups, strict=True):
        for source, style in zip(SOURCES, ["o-", "s-", "k:"], strict=True):
            by_step = part[source].groupby(1 / part["steps"])
            mean = by_step.mean()
            (line,) = axes.loglog(mean, style, label=source)
            shade = {"color": line.get_color(), "alpha": 0.15, "linewidth": 0}
            axes.fill_between(mean.index, by_step.min(), by_step.max(), **shade)
        axes.set(title=name, xlabel="Step")
    panels[0].set(ylabel="KS distance at time 1")
    panels[0].legend()
    return figure


STUDIES = {
    "itd-step-size": Study(
        errors, lambda _: grid(process=PROCESSES, steps=[1, 4, 16, 64]), report, 3, draw
    )
}
