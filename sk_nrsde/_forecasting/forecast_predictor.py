"""The one predictor: it encodes a history, asks a trained model, and restores the data's units."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._base.runtime import one_torch_thread
from sk_nrsde._data.history import History, Points
from sk_nrsde._forecasting import common_shocks
from sk_nrsde._forecasting.common_shocks import CommonShocks, common_loadings, recent_origins
from sk_nrsde._forecasting.encoding.grid import MOST_STEPS_AHEAD
from sk_nrsde._forecasting.encoding.guessed_floors import with_warning_of_floors
from sk_nrsde._forecasting.encoding.history_encoder import HistoryEncoder
from sk_nrsde._forecasting.encoding.running_totals import rising
from sk_nrsde._forecasting.encoding.value_transform import Signs
from sk_nrsde._forecasting.model_interface import Components, Inference, Starts


@dataclass(frozen=True)
class ForecastPredictor:
    """A trained model with its encoder. `context` is the steps of a training window."""

    encoder: HistoryEncoder
    inference: Inference
    context: int
    seed: int
    shares_shocks: bool  # whether the paths of a panel's series are correlated as their errors are
    guesses_floors: bool  # whether the user has left it open if values can be negative
    warns: bool = True

    def forecast(
        self,
        history: History,
        times: ndarray,
        n_samples: int,
        rng: np.random.Generator | None,
        is_joint: bool = True,
    ) -> Iterator[ndarray]:
        """Yield (n_samples, some series, channels, points) paths at `times` (series, points).

        Without `rng`, every series gets the same random numbers, from the fitted seed. Unless
        the forecast `is_joint`, each point has the same values, but they need not form paths.
        """
        history = self.encoder.screened(history, self.warns)
        encoded = self.encoder.encode(history, self._horizon(history, times))
        nodes = encoded.grid.wanted.reshape(len(times), -1)
        shocks = None
        if rng and self.shares_shocks:
            t = encoded.grid.t[nodes]
            shocks = self._common_shocks(history, t[:, 1:].min(axis=1) - t[:, 0], rng)
        ends = Points(np.arange(len(times)), times.max(axis=1))
        latest = self.encoder.totals.values_around(history.y, ends)[0]
        # A total is sorted along its path, and a count is rounded by its path's random number.
        is_joint |= bool(np.isfinite(latest).any() or self.encoder.transform.support.rounded.any())
        chunks = self.inference.forecast(encoded, nodes, n_samples, rng, shocks, is_joint)
        chunks = self._restored_chunks(chunks, encoded.signs, latest, times, rng)
        if self.warns and self.guesses_floors:
            return with_warning_of_floors(chunks, encoded)
        return chunks

    def components(self, history: History, times: ndarray) -> Components:
        """The level and the seasons of `forecast`, in the data's units. Periods are typical steps.

        A season is what it adds to the level and the shorter seasons, so that the parts add up
        where the model multiplies them.
        """
        encoder = self.encoder
        history = encoder.screened(history, warns=False)  # The forecast has warned.
        encoded = encoder.encode(history, self._horizon(history, times))
        with _without_gradients():
            level, seasons = self.inference.components(
                encoded, encoded.grid.wanted.reshape(len(times), -1)
            )

        def restored() -> ndarray:
            signs = encoded.signs.take(np.s_[:, None])
            return encoder.transform.inverse(level.swapaxes(1, 2).copy(), signs).swapaxes(1, 2)

        found = Components(restored(), [{} for _ in seasons])
        for channel, own in enumerate(seasons):
            before = found.level[:, channel]
            for period, season in own.items():
                level[:, channel] += season
                after = restored()[:, channel]
                found.seasons[channel][period * encoder.native / encoder.step] = after - before
                before = after
        return found

    def next_values(self, history: History, wanted: Points, n_samples: int) -> Iterator[ndarray]:
        """Yield (n_samples, some of `wanted`, channels, 1) draws, each given the earlier values.

        `wanted` is in order of series and time.
        """
        history = self.encoder.screened(history, warns=False)  # The caller looks for such values.
        encoded = self.encoder.encode(history, self._with_origins(history, wanted))
        chunks = self.inference.backtest(encoded, encoded.grid.wanted.reshape(-1, 2), n_samples)
        latest = self.encoder.totals.values_around(history.y, wanted, strictly_before=True)[0]
        signs = encoded.signs.take(wanted.series)
        return self._restored_chunks(chunks, signs, latest, wanted.times[:, None], None)

    def sample(
        self, history: History, n_samples: int, length: int, rng: np.random.Generator
    ) -> ndarray:
        """Draw (n_samples, channels, length) series, each begun like a random one of `history`."""
        history = self.encoder.screened(history, warns=False)  # The fit has warned.
        draw_starts = partial(self._random_starts, history, n_samples, length, rng)
        with _without_gradients():
            starts, made = self.inference.sample(draw_starts, rng)
        series = starts.history.grid.series[starts.nodes[starts.picks, 0]]
        paths = self._restored(made[None], starts.history.signs.take(series), rng)
        firsts = Points(series, history.y.placed()[1][series])
        lowest = self.encoder.totals.values_around(history.y, firsts)[0]
        steps = np.tile(np.arange(length), (n_samples, 1))
        return rising(paths, lowest, steps)[0]

    def score(self, history: History, rng: np.random.Generator) -> ndarray:
        """Each series' log-likelihood or its bound, given the first value of each channel."""
        encoded = self.encoder.encode(history)
        with _without_gradients():
            scores, scored = self.inference.log_likelihood(encoded, rng)
        _check_finite(scores)
        transform = self.encoder.transform
        return scores + transform.log_jacobians(history, encoded.grid, encoded.signs, scored)

    def filled(self, history: History, rng: np.random.Generator | None) -> ndarray:
        """Fill the gaps of `history` with the posterior's centre, or with `rng` a draw."""
        values = history.y.values.copy()
        has_gap = np.isnan(values).any(axis=1) & np.isfinite(history.y.times)
        if not has_gap.any():
            return values
        history = self.encoder.screened(history, self.warns)
        wanted = history.y.where(has_gap).points
        encoded = self.encoder.encode(history, wanted)
        with _without_gradients():
            smoothed = self.inference.smooth(encoded, rng)
        _check_finite(smoothed, self.encoder.transform.known)
        smoothed = self.encoder.transform.inverse(smoothed, encoded.signs.take(wanted.series))
        filled = history.y.values.copy()
        filled[has_gap] = smoothed
        is_filled = np.isnan(values) & has_gap[:, None]
        filled = self.encoder.totals.filled_in_order(history.y, is_filled, filled)
        return np.where(is_filled, filled, values)

    def _common_shocks(
        self, history: History, leads: ndarray, rng: np.random.Generator
    ) -> CommonShocks | None:
        """The shocks that the series of `history` have shared of late, if any.

        `leads` are the native steps from each one's last value to the first time that is wanted.
        """
        if history.y.n_series == 1:
            return None
        encoded = self.encoder.encode(history)
        nodes = recent_origins(encoded.grid)
        if not len(nodes):
            return None
        with _without_gradients():
            chunks = self.inference.backtest(encoded, nodes, common_shocks.PATHS)
            first, later = common_loadings(encoded.grid, self.encoder.step, nodes, chunks)
        if not later.any():
            return None
        steps = np.ceil(leads / min(self.encoder.longest, 1) - 1e-3).astype(np.int64)
        return CommonShocks(first, later, steps - steps.min(), int(rng.integers(2**62)))

    def _restored_chunks(
        self,
        chunks: Iterator[ndarray],
        signs: Signs,
        totals: ndarray,
        times: ndarray,
        rng: np.random.Generator | None,
    ) -> Iterator[ndarray]:
        """Take each of the model's `chunks` to the data's units.

        The other arrays cover all their rows. `totals` are the last values of running totals.
        """
        done = 0
        while True:
            with _without_gradients():  # Not around the yield, where the caller's code runs.
                paths = next(chunks, None)
            if paths is None:
                return
            rows = slice(done, done + paths.shape[1])
            done = rows.stop
            paths = self._restored(paths, signs.take(rows), rng)
            yield rising(paths, totals[rows], times[rows])

    def _restored(self, paths: ndarray, signs: Signs, rng: np.random.Generator | None) -> ndarray:
        """Take the model's (paths, rows, channels, points) to the data's units."""
        transform = self.encoder.transform
        channels_last = paths.swapaxes(2, 3)
        _check_finite(channels_last, transform.known)
        paths = transform.inverse(channels_last, signs.take(np.s_[:, None])).swapaxes(2, 3)
        if transform.support.rounded.any():
            transform.round_counts(
                paths, signs, rng or np.random.default_rng(self.seed), shared=not rng
            )
        return paths

    def _horizon(self, history: History, times: ndarray) -> Points:
        """The wanted nodes of a forecast: each series' last value, and then its `times`."""
        step = self.encoder.step
        ends = history.y.ends()
        empty = np.isnan(ends)
        if empty.any():
            warnings.warn(
                f"{empty.sum()} series have no value to go on from, the first at position "
                f"{empty.argmax()}. Each starts from the training mean.",
                stacklevel=2,
            )
        ends = np.where(empty, times.min(axis=1) - step, ends)[:, None]
        ahead = (times - ends).max() / step
        if ahead > MOST_STEPS_AHEAD:
            raise ValueError(
                f"The horizon lies {ahead:,.0f} typical steps after a series' last value, and "
                f"at most {MOST_STEPS_AHEAD:,} can be simulated. Check the units of fh."
            )
        # However near it is, a wanted time needs a step of its own.
        times = np.hstack([ends, np.maximum(times, ends + 1e-5 * self.encoder.native)])
        return Points(np.repeat(np.arange(len(times)), times.shape[1]), times.ravel())

    def _with_origins(self, history: History, wanted: Points) -> Points:
        """Put its origin before each of `wanted`: the last value's time, or else a step earlier."""
        table = history.y.where(~np.isnan(history.y.values).all(axis=1))
        # Complex numbers sort by series, and then by time.
        known = np.sort(np.append(-1, table.series + 1j * table.times))
        just_before = wanted.times - 1e-5 * self.encoder.native
        last = known[np.searchsorted(known, wanted.series + 1j * just_before) - 1]
        origins = np.where(last.real == wanted.series, last.imag, wanted.times - self.encoder.step)
        return Points(wanted.series.repeat(2), np.column_stack([origins, wanted.times]).ravel())

    def _random_starts(
        self, history: History, n_samples: int, length: int, rng: np.random.Generator
    ) -> Starts:
        """Pick a series for each sample, and lay out the first `length` steps of those picked."""
        origins = history.y.placed()[1]
        drawn = rng.choice(np.flatnonzero(~np.isnan(origins)), n_samples)
        chosen, picks = np.unique(drawn, return_inverse=True)
        times = origins[chosen, None] + self.encoder.step * np.arange(length)
        encoded = self.encoder.encode(history, Points(np.repeat(chosen, length), times.ravel()))
        return Starts(encoded, encoded.grid.wanted.reshape(-1, length), picks)


@contextmanager
def _without_gradients() -> Iterator[None]:
    with torch.no_grad(), one_torch_thread():
        yield


def _check_finite(values: ndarray, known: ndarray | None = None) -> None:
    """Refuse (..., channels) values that overflowed. Only an unknown channel may be NaN."""
    finite = np.isfinite(values)
    if not finite.all() and (known is None or not finite[..., known].all()):
        raise ValueError(
            "The model overflows on these series, whose values or times are far outside the "
            "training range. Check their units."
        )
