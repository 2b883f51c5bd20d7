"""The choices for series that depend on the data. Their limits were set by cross-validation."""

from typing import Any

import numpy as np
from numpy import ndarray

from sk_nrsde._data.panel import Panel
from sk_nrsde._data.scaling import robust_moments
from sk_nrsde._supervised.series.shared_shapes import SharedShape

_HEAVY_TAIL = 8  # robust deviations. No sample of a normal distribution reaches this far.
_MOST_OWN_VARIANCE = 0.05
_LEAST_BLURRING_RUN = 1.5  # observations in a step
_MOST_SERIES = 1200  # of all variants together, like the next two
_MOST_BYTES = 2**28
_MOST_VALUES = 2**23


def heavy_tails(channel: ndarray) -> bool:
    """These channels are compressed by asinh, or a few extreme values would set their scale."""
    _, scale, reach = robust_moments(channel)
    return bool(reach / _HEAVY_TAIL > scale)


def fill_missing_rows(panel: Panel) -> bool:
    """Values that were lost at random say nothing by their absence, so lines replace them."""
    return random_counts(panel, np.arange(panel.values.shape[1]))


def lag_step(spans: ndarray, intervals: ndarray) -> float:
    """The field reads the changes over multiples of this time: the median step of the solver."""
    steps = spans[intervals > 0] / intervals[intervals > 0]
    return float(np.median(steps) if len(steps) else spans.max() or 1)


def intensity(given: bool | str, panel: Panel, channels_apart: int) -> bool:
    """With gaps or uneven times, how often a channel is seen may matter. Set by `intensity`."""
    if given != "auto":
        return bool(given)
    gaps = panel.gaps  # A missing row leaves no NaN behind, but a longer gap.
    return channels_apart > 1 or (len(gaps) > 0 and gaps.max() > 1.5 * gaps.min())


def random_counts(panel: Panel, channels: ndarray) -> bool:
    """If all series are seen at one random rate, the model gets the counts but not their changes.

    It would learn those by heart.
    """
    counts = np.add.reduceat(~np.isnan(panel.values[:, channels]), panel.starts, dtype=np.int64)
    expected = np.outer(panel.spans / (panel.spans.sum() or 1), counts.sum(axis=0))
    return bool((np.square(counts - expected).sum(axis=0) <= 2 * counts.sum(axis=0)).all())


def shared_shape(shape: SharedShape) -> bool:
    """All series are nearly alike in these channels, so the departure from their mean is added.

    The gate's noise would drown differences that are so small a share of the variance.
    """
    return shape.deviation**2 < _MOST_OWN_VARIANCE


def roughness(lengths: ndarray, most_intervals: float) -> bool:
    """The size of these channels' changes is added, as averaging down to max_steps erases it."""
    return bool(np.median(lengths) > _LEAST_BLURRING_RUN * most_intervals)


def field_input(given: Any, interpolation: str, panel: Panel, per_time: bool) -> Any:
    """A stage for each channel finds those that matter. Set by `field_input`.

    It reads values as they arrive, so it has no use for a spline through them.
    """
    is_smooth = interpolation not in ("linear", "rectilinear")
    if given == "signals" and is_smooth:
        raise ValueError(
            f"field_input='signals' reads each value as it arrives, and cannot follow a "
            f"{interpolation} path. Leave out interpolation, or set field_input='lags'."
        )
    if given != "auto":
        return given
    inputs = panel.values.shape[1] + (0 if panel.static is None else panel.static.shape[1])
    return "signals" if (inputs > 1 or per_time) and not is_smooth else "lags"


def memory(given: bool | str, field_input: str | None, on_prefixes: bool) -> bool:
    """The linear memory reads every observation, and suits few series. Set by `memory`.

    Another `field_input` asks for a paper's model, and its head would see only one prefix a series.
    """
    is_own_model = field_input in ("auto", "signals", "lags")
    return is_own_model and not on_prefixes if given == "auto" else bool(given)


def augment(given: bool | str, variants: int, needs_alignment: bool) -> bool:
    """Variants help a small set, unless a shared shape or prefixes fix time. Set by `augment`."""
    return variants > 1 and not needs_alignment if given == "auto" else bool(given)


def affordable_variants(series: int, size: float, values: int) -> int:
    """How many of each series fit the budget of memory and time. `size` is in bytes."""
    return int(min(_MOST_SERIES / series, _MOST_BYTES / size, _MOST_VALUES / values))


OVERRIDABLE = (
    heavy_tails,
    fill_missing_rows,
    lag_step,
    random_counts,
    shared_shape,
    roughness,
)
