"""From an `Outlook` to joint paths in the data's units."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
from numpy import ndarray
from scipy.special import ndtr
from torch import Tensor

from sk_nrsde._data.limits import check_size, chunk_bytes
from sk_nrsde._forecasting.state_space.count_paths import by_rank, quantiles
from sk_nrsde._forecasting.state_space.outlook import Outlook
from sk_nrsde._preprocessing.history.state_space.blocks import Setting
from sk_nrsde._preprocessing.history.state_space.structure import Structure
from sk_nrsde.nn._draws import Draws, SharedDraws
from sk_nrsde.nn._generative.state_space.predictive_law import StateSpaceModel, path_volatility
from sk_nrsde.nn._generative.state_space.shocks import Shocks
from sk_nrsde.nn._generative.state_space.unit_paths import PathMaker, UnitPaths, Waves

_MOST_COPIES = 2000
_BLOCK_STATES = 2**20
_BYTES_A_VALUE, _BYTES_A_DRAW = 24, 90
_MOST_VALUES = 2**20  # More at a time would only leave the cache.


def path_maker(structure: Structure, model: StateSpaceModel) -> PathMaker:
    """That of a trained model, on its device."""
    like, places = model.correction.rates, structure.places
    shares = [x.season_changes(n, x.settings[[n]])[0] for x, n in places]
    waves = Waves(
        torch.arange(len(places))
        .repeat_interleave(torch.tensor([len(x) for x in shares]))
        .to(like.device),
        torch.tensor(
            np.concatenate([x.harmonics[n].frequencies for x, n in places]), device=like.device
        ),
        torch.tensor(np.concatenate([x / x.sum() for x in shares])).to(like),
    )
    # A block's shared modes add whatever its noise has in common beyond the whole panel's.
    common, groups = structure.loadings, [x for x in structure.blocks if len(x.channels) > 1]
    within = np.zeros((len(groups), len(places)))
    for row, block in zip(within, groups, strict=True):
        sharing, own = np.tanh(block.settings[:, Setting.SHARING]), list(block.channels)
        row[own] = np.sign(sharing) * np.sqrt(
            (sharing**2 - (common[:, own] ** 2).sum(0)).clip(min=0)
        )
    shocks = Shocks(model.noise) if model.noise else None
    return PathMaker(
        like,
        torch.tensor(
            [np.exp(x.settings[n, Setting.FREQUENCY]) for x, n in places], device=like.device
        ),
        waves,
        torch.tensor(np.vstack([common, within])).to(like),
        torch.tensor(common * [len(x.channels) == 1 for x, _ in places]).to(like),
        shocks,
        shocks.quantiles(torch.from_numpy(structure.laws > 0).to(like.device)) if shocks else None,
    )


class PathSampler:
    """Draws `n_samples` paths a series. With `SharedDraws`, every series gets the same numbers."""

    def __init__(
        self, structure: Structure, maker: PathMaker, n_samples: int, draws: Draws
    ) -> None:
        self._structure, self._maker, self._n_samples, self._draws = (
            structure,
            maker,
            n_samples,
            draws,
        )
        numbers = {c: n for n, block in enumerate(structure.blocks) for c in block.channels}
        self._blocks = [numbers[c] for c in range(len(numbers))]
        self._shared_draws = lru_cache(4)(self._draw)

    def check_size(self, points: int) -> None:
        """Refuse a horizon for which the paths of even one series are too large."""
        each = _BYTES_A_VALUE * self._n_samples + _BYTES_A_DRAW * min(self._n_samples, _MOST_COPIES)
        job = f"{self._n_samples:,} paths of {points:,} times and {len(self._blocks):,} channel(s)"
        check_size(each * points * len(self._blocks), job, "Ask for fewer paths (n_mc) or times")

    def __call__(self, outlook: Outlook) -> Iterator[ndarray]:
        """Yield (n_samples, some series, channels, points) paths."""
        values = min(chunk_bytes() / (_BYTES_A_VALUE + _BYTES_A_DRAW), _MOST_VALUES)
        size = max(int(values / (self._n_samples * outlook.centers[0].size)), 1)
        for first in range(0, len(outlook.ahead), size):
            part = outlook.take(slice(first, first + size))
            moves = np.empty((self._n_samples, *part.centers.shape))
            grids, which = np.unique(part.ahead.round(6), axis=0, return_inverse=True)
            for n, ahead in enumerate(grids):
                alike = slice(None) if len(grids) == 1 else np.flatnonzero(which == n)
                for done in range(0, self._n_samples, _MOST_COPIES):
                    moves[done : done + _MOST_COPIES, alike] = self._moves(
                        part.take(alike), tuple(ahead), done
                    )
            yield self._restored(moves, part)

    def _moves(self, outlook: Outlook, ahead: tuple[float, ...], done: int) -> ndarray:
        """The (copies, series, channels, points) departures from the centre, in `scales`."""
        copies, shared = (
            min(self._n_samples - done, _MOST_COPIES),
            isinstance(self._draws, SharedDraws),
        )
        series, states = 1 if shared else len(outlook.ahead), outlook.starts.shape[3]
        normals, unit = (self._shared_draws if shared else self._draw)(
            ahead, series, copies, states, done
        )
        like = self._maker.rates
        starts, offsets, noise, bursts, tails = (torch.from_numpy(x).to(like) for x in outlook[3:8])
        moves = torch.einsum("snck,scpk->nscp", normals, starts)
        moves += torch.einsum("snpck,sck->nscp", unit.sources, noise) * bursts
        moves += unit.offsets.transpose(0, 1)[..., None] * offsets
        if shocks := self._maker.shocks:
            scores = unit.volatility_scores.transpose(1, 2)
            tails = tails * torch.from_numpy(self._structure.laws == 0).to(like)
            moves *= path_volatility(tails, scores, shocks.volatility_scores).permute(2, 0, 1)[
                ..., None
            ]
        # Their mean is known to be 0, so a point forecast need not carry the error of the sample's.
        return (moves - moves.mean(0) if shared and copies > 1 else moves).cpu().numpy()

    def _draw(
        self, ahead: tuple[float, ...], series: int, copies: int, states: int, done: int
    ) -> tuple[Tensor, UnitPaths]:
        """Normal numbers for the starts, and unit paths. Each begins with (series, copies)."""
        draws, like, rows = self._draws, self._maker.rates, series * copies
        if isinstance(draws, SharedDraws):
            draws = SharedDraws(draws.seed, copies).stream(done)
        times, order = torch.tensor(ahead, dtype=torch.float64, device=like.device).unique(
            return_inverse=True
        )
        unit = self._maker(
            times, rows, draws.stream(0), max(_BLOCK_STATES // (rows * self._maker.states), 1)
        )
        unit = unit._replace(sources=unit.sources[:, order])
        normals = draws.stream(1).normal(
            like.new_ones(1, rows), len(self._structure.blocks) * states
        )
        return normals.view(series, copies, -1, states)[:, :, self._blocks], UnitPaths._make(
            x.unflatten(0, (series, copies)) for x in unit
        )

    def _counts(self, moves: ndarray, outlook: Outlook, channel: int) -> ndarray:
        """A channel's (paths, series, points) counts. Its moves are normal."""
        normals = (moves / outlook.deviations[:, channel]).reshape(len(moves), -1).T
        laws = outlook.counts[:, channel].reshape(len(normals), -1)
        is_shared = isinstance(self._draws, SharedDraws)
        values = by_rank(laws, normals) if is_shared else quantiles(laws, ndtr(normals))
        return values.T.reshape(moves.shape)

    def _restored(self, moves: ndarray, outlook: Outlook) -> ndarray:
        x, warp = moves, self._structure.warp
        counted = np.flatnonzero(self._structure.laws).tolist()
        counts = [self._counts(moves[:, :, n], outlook, n) for n in counted]
        x *= outlook.scales[..., None] * outlook.factors
        x += outlook.centers
        for n, values in zip(counted, counts, strict=True):
            x[:, :, n] = values
        if warp.logged.any():
            excess = np.maximum(x - outlook.tops, 0)
            x = warp.inverse((x - excess + np.log1p(np.log1p(excess))).swapaxes(2, 3)).swapaxes(
                2, 3
            )
        np.copyto(x, outlook.exact, where=~np.isnan(outlook.exact))
        return np.maximum(x, outlook.lowest[..., None], out=x)
