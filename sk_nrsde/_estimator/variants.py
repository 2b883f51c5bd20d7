"""Training on random variants of the series. They are encoded once, before the first epoch."""

import numpy as np

from sk_nrsde._estimator.encoding import Encoder
from sk_nrsde._training.batches import ControlDataset, DeviceDataset, VariedDataset
from sk_nrsde.data.limits import check_size
from sk_nrsde.data.stored import Series

_MOST_SERIES = 1200
_MOST_BYTES = 2**28
_MOST_VALUES = 2**23
_LEAST_VARIANTS = 2


def affordable_variants(encoder: Encoder, series: Series) -> int:
    """How many of each series fit the budget of memory and time."""
    size = max(encoder.steps(series).sum(), 1) * encoder.bytes_a_step
    values = series.lengths.sum() * encoder.channels
    return int(min(_MOST_SERIES / len(series), _MOST_BYTES / size, _MOST_VALUES / values))


def with_variants(
    train_set: DeviceDataset,
    encoder: Encoder,
    series: Series,
    max_epochs: int | str,
    rng: np.random.Generator,
) -> VariedDataset:
    """`train_set`, which holds some or all of `series`, with variants of them."""
    count = max(affordable_variants(encoder, series), _LEAST_VARIANTS)
    count = count if max_epochs == "auto" else min(count, int(max_epochs))
    repeated = series.take(np.tile(np.arange(len(series)), count))
    chunks, unused = encoder.chunks(repeated, distortion=rng), np.zeros(len(repeated))
    rows = int(encoder.steps(repeated).sum())
    check_size(
        rows * encoder.bytes_a_step,
        f"Keeping {count} variants of each of {len(series):,} series",
        "Set augment=False",
    )
    return VariedDataset(
        train_set, ControlDataset(chunks, rows, unused, unused, train_set.device), rng
    )
