"""
Fill a gap, and find a wrong value
==================================

The monthly counts of airline passengers (Box and Jenkins, 1976) lose ten months, and one later
month is entered a fifth too low.
"""

import matplotlib.pyplot as plt
from sktime.datasets import load_airline

from sk_nrsde import LatentSDEForecaster
from sk_nrsde.plotting import AnomalyDisplay

truth = load_airline()
y = truth.copy()
y.iloc[74:84] = None
y.iloc[126] *= 0.8
past = y[:108]
later = y[108:]
forecaster = LatentSDEForecaster(random_state=0).fit(past)

# %%
# The fill follows the season, which a straight line would cut off.

figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
truth[60:100].plot(ax=axes, color="0.6", label="Truth")
forecaster.impute(past)[74:84].plot(ax=axes, style="o", label="Filled")
past.interpolate()[73:85].plot(ax=axes, style=":", label="Straight line")
axes.set(ylabel="Passengers, thousands")
axes.legend()

# %%
# The wrong value lies within the range of its neighbours, but not where the past said it would.

AnomalyDisplay.from_estimator(forecaster, later)
