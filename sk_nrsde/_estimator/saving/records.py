"""The structures that a saved state may hold, under names that do not move with their classes.

These names and each class's fields are part of the format. To change one, add a step to
`migrations`.
"""

from sk_nrsde._estimator.encoding import Encoder
from sk_nrsde._estimator.forecast.baseline import Baseline
from sk_nrsde._estimator.forecast.encoding import Encoding
from sk_nrsde._estimator.forecast.periods import Harmonics
from sk_nrsde._estimator.forecast.reading import Reader, Subject
from sk_nrsde._estimator.forecast.seasons import Season
from sk_nrsde._estimator.forecast.state_space.blocks import Block
from sk_nrsde._estimator.forecast.state_space.channels import Channel
from sk_nrsde._estimator.forecast.state_space.structure import Structure
from sk_nrsde._estimator.forecast.units import Warp
from sk_nrsde._estimator.pixels import PixelEncoder
from sk_nrsde._estimator.targets import TargetLayout
from sk_nrsde.data.clock import Clock
from sk_nrsde.data.convert import Layout
from sk_nrsde.data.derived import DerivedChannels
from sk_nrsde.data.history import History, Table
from sk_nrsde.data.images import ImageLayout
from sk_nrsde.data.scaling import Scaler, Tails
from sk_nrsde.data.shapes import SharedShape
from sk_nrsde.data.squashing import Squash
from sk_nrsde.data.static import Covariates

RECORDS: dict[str, type] = {
    "baseline": Baseline,
    "block": Block,
    "channel": Channel,
    "clock": Clock,
    "covariates": Covariates,
    "derived channels": DerivedChannels,
    "harmonics": Harmonics,
    "history": History,
    "history encoding": Encoding,
    "image encoding": PixelEncoder,
    "image layout": ImageLayout,
    "reader": Reader,
    "rows": Table,
    "scaler": Scaler,
    "season": Season,
    "series encoding": Encoder,
    "series layout": Layout,
    "shared shape": SharedShape,
    "squash": Squash,
    "state space": Structure,
    "subject": Subject,
    "tails": Tails,
    "target layout": TargetLayout,
    "warp": Warp,
}
