"""Paths of a trained latent neural SDE."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sk_nrsde._data.limits import check_size, chunk_bytes
from sk_nrsde._forecasting.common_shocks import CommonShocks
from sk_nrsde._forecasting.encoding.history_encoder import EncodedHistory
from sk_nrsde._forecasting.latent_sde.network import LatentSDENetwork, Noise, on_device
from sk_nrsde._forecasting.latent_sde.node_inputs import LONG_MEMORY, Inputs
from sk_nrsde._forecasting.latent_sde.windows import Simulated, Window, WindowCutter
from sk_nrsde._training.train import seeded_generator
from sk_nrsde.nn._draws import Draws, FreshDraws, SharedDraws, from_step
from sk_nrsde.nn._transfers import sent

_MASKS = 4096  # of ITD, among which each step of a forecast picks
_MOST_COPIES = 1000  # paths of one origin at a time
_CELLS = 2**15  # the steps of all paths in one solve. More would only leave the cache.
_SHORT_STRETCH = 4
_BYTES_A_PAST_VALUE = 80  # in all the arrays from which a window is made
_OWN_STREAM = 2**40  # a number of a stream that nothing else reads
_ROOM = np.log(3)  # between a series' highest logarithm and its ceiling


@dataclass(frozen=True)
class NeuralSimulator:
    """Trained networks, which take turns to draw the paths.

    Each reads `steps` nodes, and forecasts up to as many at a time. Then it reads its own paths as
    their past. If it `rereads_often`, the first such stretches are short, and grow. That follows
    strongly nonlinear dynamics more closely, and takes longer.
    """

    networks: Sequence[LatentSDENetwork]
    inputs: Inputs
    steps: int
    seed: int
    rereads_often: bool

    @cached_property
    def noise_laws(self) -> list[Tensor | None]:
        """The quantiles of each network's noise, under masks from the seed."""
        draws = SharedDraws(self.seed, 1).stream(_OWN_STREAM)
        return [network.noise_law(_MASKS, draws) for network in self.networks]

    def of(self, history: EncodedHistory, hindsight: bool = False) -> "Simulation":
        """Prepare to draw paths in `history`. With `hindsight`, a series has its last scale."""
        refined = history.refined()
        nodes = self.inputs.nodes(refined)
        if hindsight:
            grid = nodes.grid
            nodes = nodes._replace(scale=nodes.scale[grid.bounds[grid.series + 1] - 1])
        return Simulation(self, refined, WindowCutter(self.inputs, nodes, self.steps))


class _Member:
    """One of the networks, with the law of its noise."""

    def __init__(self, network: LatentSDENetwork, law: Tensor | None) -> None:
        self._network = network
        self._law = law
        self._device = network.errors.device
        self._shared_noise = lru_cache(16)(self._noise_of_one)

    def drawn(self, window: Window, copies: int, draws: Draws, may_share: bool) -> ndarray:
        """Draw (steps, origins, copies, channels) values, in the units of the `window`."""
        dt = window.dt
        if may_share and isinstance(draws, SharedDraws) and (dt == dt[:, :1]).all():
            noise = self._shared_noise(tuple(dt[:, 0].tolist()), draws)
        else:
            each_path = sent(dt, self._device).repeat_interleave(copies, dim=1)
            noise = self._network.noise(each_path, draws, self._law)
        return self._network(on_device(window, self._device), noise, copies).cpu().numpy()

    def _noise_of_one(self, dt: tuple[float, ...], draws: SharedDraws) -> Noise:
        steps = torch.tensor(dt, dtype=torch.float32, device=self._device)
        return self._network.noise(steps[:, None].expand(-1, draws.copies), draws, self._law)


class Simulation:
    """Draws paths from any origins of one history."""

    def __init__(
        self, model: NeuralSimulator, refined: EncodedHistory, cutter: WindowCutter
    ) -> None:
        self._members = list(map(_Member, model.networks, model.noise_laws))
        self._steps = model.steps
        self._seed = model.seed
        self._first_stretch = _SHORT_STRETCH if model.rereads_often else model.steps
        self._history = refined
        self._cutter = cutter
        self._device = model.networks[0].errors.device

    def paths(
        self,
        nodes: ndarray,
        n_samples: int,
        rng: np.random.Generator | None,
        shocks: CommonShocks | None = None,
        stepwise: bool = False,
    ) -> ndarray:
        """Draw (n_samples, rows, channels, points) paths. A row of `nodes` starts at its origin.

        `stepwise` paths read each value before they draw the next. They bend from one step to the
        next as the data do, but they take longer, and their small errors add up.
        """
        grid = self._history.grid
        nodes = grid.wanted[nodes]
        channels = grid.y.shape[1]
        steps = max(int((nodes.max(axis=1) - nodes[:, 0]).max()), 1)
        job = f"{n_samples:,} paths of {steps:,} steps and {channels:,} channel(s)"
        bytes_a_path = 8 * steps * channels
        if steps > (1 if stepwise else self._first_stretch):  # Each path then has its own past.
            bytes_a_path += _BYTES_A_PAST_VALUE * self._cutter.context * channels
        check_size(bytes_a_path * min(n_samples, _MOST_COPIES), job, "Ask for a shorter horizon")

        turns = list(self._turns(n_samples))
        copies = len(turns[0][1])
        size = _CELLS // (copies * min(steps, self._steps))
        size = min(size, int(chunk_bytes() / (copies * bytes_a_path)))
        paths = np.empty((n_samples, len(nodes), channels, nodes.shape[1] - 1))
        for rows in self._batches(nodes, max(size, 1), is_shared=rng is None):
            series = grid.series[nodes[rows, 0]]
            for member, places in turns:
                count = len(places)
                draws: Draws = SharedDraws(self._seed, count).stream(places[0])
                if rng:
                    draws = FreshDraws(seeded_generator(rng, self._device))
                if shocks:
                    draws = shocks.of(series).correlated(draws, count, places[0])
                    draws = draws.stream(_OWN_STREAM)
                drawn = self._continued(member, nodes[rows], count, draws, stepwise)
                paths[np.array(places)[:, None], rows] = drawn
        return self._finished(paths, nodes[:, 0])

    def _turns(self, n_samples: int) -> Iterator[tuple[_Member, range]]:
        """Yield a member, and the paths that it draws at once. Any first paths are a fair mix."""
        for n, member in enumerate(self._members):
            own = range(n, n_samples, len(self._members))
            for done in range(0, len(own), _MOST_COPIES):
                yield member, own[done : done + _MOST_COPIES]

    def _batches(self, nodes: ndarray, size: int, is_shared: bool) -> list[ndarray]:
        """Cut the rows into runs of `size`.

        float32 rounds differently in another batch, so shared numbers keep each series apart.
        """
        rows = np.arange(len(nodes))
        series = self._history.grid.series[nodes[:, 0]]
        runs = np.split(rows, np.flatnonzero(np.diff(series)) + 1) if is_shared else [rows]
        return [part for run in runs for part in np.split(run, range(size, len(run), size))]

    def _continued(
        self, member: _Member, nodes: ndarray, copies: int, draws: Draws, stepwise: bool
    ) -> ndarray:
        """Simulate a stretch at a time. Each later one reads the path so far as its past."""
        table = self._cutter.nodes
        starts = nodes[:, 0]
        lasts = nodes.max(axis=1)
        series = table.grid.series[starts]
        lowest = table.lowest[series, None]
        highest = table.highest[series, None]
        if stepwise:  # Nothing was learned of the dynamics out there, and errors would feed back.
            known = self._cutter.inputs.known_range(table.latest[starts, None])
            lowest = lowest.clip(*known)
            highest = highest.clip(*known)
        total = max((lasts - starts).max(), 1)
        values = np.empty((total, len(nodes), copies, table.latest.shape[1]))
        long_mean = table.long_mean[starts, None]
        long_weight = table.long_weight[starts, None]
        done = 0
        while done < total:
            longest = 1 if stepwise else self._steps
            stretch = min(max(done // 2, self._first_stretch), longest, total - done)
            origins = np.minimum(starts + done, lasts)
            future = self._cutter.future(origins, stretch, lasts)
            simulated = Simulated(starts, values, long_mean) if done else None
            window, units = self._cutter(table.grid.bounds[series], origins, future, simulated)
            # The stepper can share one origin's noise only among origins that have one past each.
            may_share = not done or len(nodes) == 1
            drawn = member.drawn(window, copies, from_step(draws, 0, done), may_share)
            drawn = (units.level + units.scale * drawn).clip(lowest, highest)
            values[done : done + stretch] = drawn
            done += stretch
            long_weight = long_weight * 0.5 ** (stretch / LONG_MEMORY) + stretch
            long_mean = long_mean + (drawn - long_mean).sum(axis=0) / long_weight

        steps = nodes[:, 1:] - starts[:, None] - 1
        wanted = values[steps, np.arange(len(nodes))[:, None]]
        wanted = np.where(steps[..., None, None] < 0, table.latest[starts, None, None], wanted)
        return wanted.transpose(2, 0, 3, 1)

    def _finished(self, paths: ndarray, origins: ndarray) -> ndarray:
        """Round the counts, and damp logarithms far above a series' past and the paths' median.

        The exponential of a heavy tail would have no mean.
        """
        transform = self._history.encoder.transform
        is_count = transform.support.has_count_law
        paths[:, :, is_count] = paths[:, :, is_count].round()
        logged = transform.logarithms.logged
        if logged.any():
            grid = self._history.grid
            firsts = grid.bounds[grid.series[origins]]
            latest = self._cutter.nodes.latest
            high = np.stack(
                [latest[a : b + 1].max(axis=0) for a, b in zip(firsts, origins, strict=True)]
            )
            ceiling = np.maximum(high[..., None], np.median(paths, axis=0)) + _ROOM
            excess = np.maximum(paths - ceiling, 0) * logged[:, None]
            paths += np.log1p(np.log1p(excess)) - excess
        return paths
