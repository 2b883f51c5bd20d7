"""The structures that a saved state may hold, under names that do not move with their classes.

These names and each class's fields are part of the format. To change one, add a step to
`migrations`.
"""

from sk_nrsde._data.calendars import MonthDays, WorkingWeek
from sk_nrsde._data.clock import Clock
from sk_nrsde._data.convert import Layout
from sk_nrsde._data.exogenous import ExogenousColumn
from sk_nrsde._data.history import History, Table
from sk_nrsde._data.history_reader import HistoryReader, LabelledHistory
from sk_nrsde._data.image_arrays import ImageLayout
from sk_nrsde._data.static import Covariates
from sk_nrsde._data.training_range import TrainingRange
from sk_nrsde._kernels.cpu.oscillators import Units
from sk_nrsde._preprocessing.history.baseline import Baseline
from sk_nrsde._preprocessing.history.history_encoder import HistoryEncoder
from sk_nrsde._preprocessing.history.log_transform import LogTransform
from sk_nrsde._preprocessing.history.periods import Harmonics
from sk_nrsde._preprocessing.history.regressors import Regressors
from sk_nrsde._preprocessing.history.seasonality import Season
from sk_nrsde._preprocessing.history.state_space.blocks import Block
from sk_nrsde._preprocessing.history.state_space.channel_priors import Channel
from sk_nrsde._preprocessing.history.state_space.structure import Structure
from sk_nrsde._preprocessing.history.support import Support, Wall
from sk_nrsde._preprocessing.memory.bank import MemoryBank
from sk_nrsde._preprocessing.memory.linear_memory import Blend, LinearMemory
from sk_nrsde._preprocessing.memory.link import Link
from sk_nrsde._preprocessing.memory.random_units import Interactions
from sk_nrsde._preprocessing.pixel_encoder import PixelEncoder
from sk_nrsde._preprocessing.scaling import Scaler, Tails
from sk_nrsde._preprocessing.series.derived_channels import DerivedChannels
from sk_nrsde._preprocessing.series.series_encoder import SeriesEncoder
from sk_nrsde._preprocessing.series.shared_shapes import SharedShape
from sk_nrsde._preprocessing.squashing import Squash
from sk_nrsde._preprocessing.target_layout import TargetLayout
from sk_nrsde.data.ragged import Kind

RECORDS: dict[str, type] = {
    "baseline": Baseline,
    "blend": Blend,
    "block": Block,
    "channel": Channel,
    "channel kind": Kind,
    "clock": Clock,
    "covariates": Covariates,
    "derived channels": DerivedChannels,
    "exogenous column": ExogenousColumn,
    "harmonics": Harmonics,
    "history": History,
    "history encoding": HistoryEncoder,
    "image encoding": PixelEncoder,
    "image layout": ImageLayout,
    "interactions": Interactions,
    "linear memory": LinearMemory,
    "link": Link,
    "memory bank": MemoryBank,
    "memory units": Units,
    "month days": MonthDays,
    "reader": HistoryReader,
    "regressors": Regressors,
    "rows": Table,
    "scaler": Scaler,
    "season": Season,
    "series encoding": SeriesEncoder,
    "series layout": Layout,
    "shared shape": SharedShape,
    "squash": Squash,
    "state space": Structure,
    "subject": LabelledHistory,
    "support": Support,
    "tails": Tails,
    "target layout": TargetLayout,
    "training range": TrainingRange,
    "wall": Wall,
    "warp": LogTransform,
    "working week": WorkingWeek,
}
