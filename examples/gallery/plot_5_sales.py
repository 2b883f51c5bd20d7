"""
Forecast sales with promotions
==============================

This goes from a table of daily sales to the quantiles of the next fortnight. The forecaster finds
the working week, and that the sales are counts.
"""

import numpy as np
import pandas as pd

from sk_nrsde import LatentSDEForecaster
from sk_nrsde.plotting import ForecastDisplay

# A shop that closes on Sundays, with fast and slow sellers. In practice: pd.read_csv(...).
rng = np.random.default_rng(0)
days = pd.date_range("2024-01-01", "2024-09-14")
rates = {"bread": 30, "coffee": 6, "honey": 1.5, "saffron": 0.2}
table = pd.MultiIndex.from_product([rates, days[days.day_of_week < 6]], names=["item", "day"])
table = table.to_frame(index=False).assign(promo=lambda x: x["day"].dt.day.between(9, 12))
lift = (1 + table["promo"]) * np.where(table["day"].dt.day_of_week == 5, 1.6, 1)
table["sales"] = rng.poisson(table["item"].map(rates) * lift)

table = table.set_index(["item", "day"])
is_past = table.index.get_level_values("day") < "2024-09-01"
past = table[is_past]
plan = table.loc[~is_past, ["promo"]]

forecaster = LatentSDEForecaster(random_state=0).fit(past[["sales"]], past[["promo"]])
quantiles = forecaster.predict_quantiles(range(1, 13), plan, alpha=[0.1, 0.5, 0.9])
print(quantiles["sales"].join(plan).loc["coffee"])
ForecastDisplay.from_estimator(forecaster, 12, X=plan, series=1)
