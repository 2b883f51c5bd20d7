"""Dropout as a sampler: the ITD paper's figures 2 to 4, and its table 4."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor, nn

from sk_nrsde import ITDSampler
from sk_nrsde.datasets import DISTRIBUTIONS, get_distribution
from sk_nrsde.metrics import mmd
from studies.harness import Row, Study, grid, named
from studies.rivals import minimize
from studies.sources import images
from studies.tables import markdown, spread, summary

ROWS = 20_000
COMPARED = 4000
TABLE_4 = {1: 16.2, 3: 12.9, 6: 22.3, 10: 5.9}
SIDE = 28
SHOWN = 10
LATENT = 16


def distances(draws: np.ndarray, law: Any, seed: int) -> Row:
    truth = law.rvs((COMPARED, 1), random_state=seed + 1000)
    return {
        "MMD": 1000 * mmd(truth, draws[:COMPARED]),
        "KS": stats.kstest(draws[:, 0], law.cdf).statistic,
    }


def sampler(_: Path, name: str, seed: int, **params: Any) -> Row:
    law = get_distribution(name)
    fitted = ITDSampler(random_state=seed, **params).fit(law.rvs((ROWS, 1), random_state=seed))
    return distances(fitted.sample(ROWS), law, seed)


def report_sampler(runs: pd.DataFrame) -> str:
    found = runs.groupby("name")["KS"].mean().sort_values()
    return (
        f"The distance is between {found.iloc[0]:.3f} (`{found.index[0]}`) and "
        f"{found.iloc[-1]:.3f} (`{found.index[-1]}`), and its median is {found.median():.3f}."
    )


def report_depth(runs: pd.DataFrame) -> str:
    rows: dict[int, Row] = {}
    for (depth, width), part in runs.groupby(["depth", "width"]):
        cells = {f"{x}, {width} units": spread(part[x], n) for x, n in (("MMD", 2), ("KS", 3))}
        rows.setdefault(depth, {}).update(cells)
    return markdown(rows, "Layers")


def coverage(_: Path, layers: int, seed: int, updates: int = 1000) -> Row:
    """Ten layers of 128 units with a constant input, and dropout after the last `layers`."""
    torch.manual_seed(seed)
    law = get_distribution("quadrimodal")
    net = nn.Sequential()
    for n in range(10):
        linear = nn.Linear(128, 128)
        net.extend([linear, nn.ReLU(), nn.Dropout(0.5 * (n >= 10 - layers))])
        nn.init.normal_(linear.weight, std=(1 / 128 if n > 10 - layers else 2 / 128) ** 0.5)
    net.append(nn.Linear(128, 1))
    data = torch.tensor(law.rvs(ROWS, random_state=seed), dtype=torch.float32)

    def draw(n: int) -> Tensor:
        return data.mean() + data.std() * net(torch.ones(n, 128))

    def loss() -> Tensor:
        errors = draw(512)[:, 0].sort().values - data[torch.randint(ROWS, (512,))].sort().values
        return errors.abs().mean() + errors.square().mean().sqrt()

    minimize(net, loss, updates, lr=0.003)
    return distances(draw(ROWS).detach().numpy(), law, seed)


def report_coverage(runs: pd.DataFrame) -> str:
    rows = {
        n: {"MMD": spread(part["MMD"], 2), "KS": spread(part["KS"]), "Paper's MMD": TABLE_4[n]}
        for n, part in runs.groupby("layers")
    }
    return markdown(rows, "Layers with dropout", 1)


def digits(folder: Path, seed: int, updates: int = 2000) -> list[Row]:
    """One decoder with dropout learns MNIST. Its latent vector and its dropout are then stilled.

    Each image is fitted by the nearest of a pool of draws, after Li and Malik (2018).
    """
    torch.manual_seed(seed)
    train, test = (x.reshape(-1, SIDE**2) / np.float32(255) for x in images(folder, "mnist")[::2])
    net = nn.Sequential(nn.Linear(LATENT, 256), nn.ReLU(), nn.Dropout(0.3), nn.Linear(256, 256))
    net.extend([nn.ReLU(), nn.Dropout(0.3), nn.Linear(256, SIDE**2), nn.Sigmoid()])

    def loss() -> Tensor:
        real = torch.from_numpy(train[torch.randint(len(train), (128,))])
        gaps = torch.cdist(real, net(torch.randn(512, LATENT)))
        return gaps.amin(dim=1).mean()

    minimize(net, loss, updates, lr=0.005)
    varied = torch.randn(1000, LATENT)
    fixed = torch.randn(LATENT).expand(1000, -1)
    settings = {
        "Input noise and dropout, as trained": (varied, True),
        "Input noise only": (varied, False),
        "Dropout only": (fixed, True),
        "Neither": (fixed, False),
    }
    made = {name: net.train(on)(z).detach().numpy() for name, (z, on) in settings.items()}
    rows = {
        name: {
            "Pixel deviation": x.std(axis=0, dtype=float).mean(),
            "MMD": 1000 * mmd(test[:1000], x),
            "pixels": "" if seed else (255 * x[:SHOWN]).astype(np.uint8).tobytes().hex(),
        }
        for name, x in {"Training images": train[:1000], **made}.items()
    }
    return named(rows)


def draw_digits(runs: pd.DataFrame) -> Any:
    from matplotlib.figure import Figure

    shown = runs[runs["seed"] == 0]
    figure = Figure((6, 4.2), layout="constrained")
    for axes, row in zip(figure.subplots(len(shown)), shown.itertuples(), strict=True):
        pixels = np.frombuffer(bytes.fromhex(row.pixels), np.uint8).reshape(-1, SIDE, SIDE)
        axes.imshow(np.hstack(pixels), cmap="gray_r", vmin=0, vmax=255)
        axes.set_title(row.model, fontsize=9, loc="left")
        axes.set_axis_off()
    return figure


_DEPTHS = grid(name=["quadrimodal"], max_epochs=[50], depth=[2, 3, 6, 12], width=[64, 128])
STUDIES = {
    "sampler": Study(sampler, lambda _: grid(name=DISTRIBUTIONS), report_sampler, seeds=1),
    "itd-depth": Study(sampler, lambda _: _DEPTHS, report_depth, seeds=5),
    "itd-coverage": Study(coverage, lambda _: grid(layers=TABLE_4), report_coverage, seeds=5),
    "itd-digits": Study(
        digits,
        lambda _: [{}],
        lambda runs: summary(runs, "model", ["Pixel deviation", "MMD"]),
        seeds=5,
        figure=draw_digits,
    ),
}
