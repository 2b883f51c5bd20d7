"""The types of public arguments."""

from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

Data: TypeAlias = ArrayLike | pd.DataFrame | pd.Series
Seed: TypeAlias = int | np.integer | np.random.RandomState | np.random.Generator | None
