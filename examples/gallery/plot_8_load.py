"""
Forecast load from the weather
==============================

Load rises in cold and in heat, follows the temperature with a delay, and has a rush on working
days. No straight line says that, so the held-out periods give most of the weight to the neural SDE.
Since the temperature is known ahead, the same model also answers what hotter days would bring.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sk_nrsde import LatentSDEForecaster
from sk_nrsde.plotting import ComponentsDisplay, ForecastDisplay, RegressorEffectDisplay

# Four months, every three hours. In practice: pd.read_csv(...).
rng = np.random.default_rng(0)
times = pd.date_range("2024-03-01", "2024-07-01", freq="3h", inclusive="left")
spells = pd.Series(rng.normal(0, 22, len(times)), times).ewm(halflife=5, adjust=False).mean()
temperature = 18 + spells - 5 * np.cos(2 * np.pi * (times.hour - 3) / 24)
indoors = temperature.ewm(halflife=1).mean()
is_rush = times.hour.isin([9, 18]) & (times.day_of_week < 5)
level = 100 + 2 * (16 - indoors).clip(lower=0) + 4 * (indoors - 20).clip(lower=0) + 20 * is_rush
load = (level * rng.lognormal(0, 0.03, len(times))).rename("load")
weather = temperature.to_frame("temperature")

past = slice(None, -32)
future = slice(-32, None)
forecaster = LatentSDEForecaster(random_state=0).fit(load[past], weather[past])
print(forecaster.preprocessing_["neural_weights"])
print(forecaster.preprocessing_["held_out_scores"])

scenarios = {"The weather that came": weather[future], "14 degrees hotter": weather[future] + 14}
_, axes = plt.subplots(2, sharex=True, sharey=True, figsize=(8, 6), layout="constrained")
for ax, (title, X) in zip(axes, scenarios.items(), strict=True):
    ForecastDisplay.from_estimator(forecaster, X.index, X=X, ax=ax)
    ax.set_title(title)
axes[0].plot(load[future], "k.")

# %%
# The forecast is the sum of a level, its seasons, the temperature's effect and a rest. That effect,
# as a curve, has the bend that the load was made with. The level already holds the average of that
# effect, which the rest takes out again.

_, axes = plt.subplots(2, figsize=(8, 6), layout="constrained")
ComponentsDisplay.from_estimator(forecaster, weather[future].index, X=weather[future], ax=axes[0])
RegressorEffectDisplay.from_estimator(forecaster, "temperature", ax=axes[1])
