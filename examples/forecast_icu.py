"""Forecast the second day of intensive care from the first. FOLDER: PhysioNet 2012's set-a/."""

import sys
from pathlib import Path

import pandas as pd

from sk_nrsde import LatentSDEForecaster
from sk_nrsde.plotting import ForecastDisplay

files = {int(x.stem): pd.read_csv(x, na_values=-1) for x in Path(sys.argv[1]).glob("set-a/*.txt")}
rows = pd.concat(files, names=["id"])
table = rows.pivot_table("Value", ["id", rows["Time"].str[:2].astype(int)], "Parameter")
table = table.drop(columns=["RecordID", "Age", "Gender", "Height", "ICUType", "MechVent"])
table = table.reindex(pd.MultiIndex.from_product([sorted(files), range(48)], names=["id", "hour"]))
tested = sorted(files)[::5]
train = table.drop(tested)
test = table.loc[tested]
train, test = (x.clip(train.quantile(0.001), train.quantile(0.999), axis=1) for x in (train, test))
past = test.query("hour < 24")
truth = test.query("hour >= 24")

# On such records the neural SDE adds only time, so this is the structural model alone.
model = LatentSDEForecaster(latent_state="modes", n_mc=200, random_state=0).fit(train)
paths = model.sample_paths(24, 200, past).swapaxes(2, 3).reshape(200, *truth.shape)
fading = past.groupby("id").ewm(alpha=0.1, ignore_na=True).mean().groupby(level=0).last()
fading = fading.fillna(train.mean()).to_numpy().repeat(24, axis=0)
for name, mean in [("Latent SDE", paths.mean(axis=0)), ("Fading mean", fading)]:
    print(f"{name}: MSE {((truth - mean) / train.std()).pow(2).stack().mean():.3f}")
one = past.loc[tested[:1]]
later = truth.loc[tested[0], "HR"]
fan = ForecastDisplay.from_estimator(model, 24, y=one, y_true=later, channel="HR")
fan.figure_.savefig("forecast_icu.png")
