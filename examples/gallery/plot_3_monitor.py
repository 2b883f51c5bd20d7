"""
Follow a risk over time, and explain it
=======================================

Simulated patients are seen at random times. Half of them fall ill at some hour, after which their
pulse rises. Their temperature is only noise.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sk_nrsde import NeuralCDEClassifier, from_long
from sk_nrsde.inspection import AttributionDisplay

rng = np.random.default_rng(0)
size = 4000
onsets = np.where(np.arange(150) % 2, rng.uniform(10, 40, 150), np.inf)
table = pd.DataFrame({"patient": rng.integers(150, size=size), "hour": rng.uniform(0, 48, size)})
hours_ill = (table["hour"] - onsets[table["patient"]]).clip(lower=0)
table["pulse"] = rng.normal(80 + 25 * np.tanh(hours_ill / 8), 6)
table["temperature"] = np.where(rng.random(size) < 0.4, rng.normal(37, 0.3, size), np.nan)
table["ill"] = hours_ill > 0

X, y = from_long(table, "patient", "hour", target="ill", per_time=True)
X = X.sort_index()
y = y.sort_index()
monitor = NeuralCDEClassifier(max_epochs=20, random_state=0).fit(X.iloc[4:], y.iloc[4:])

# %%
# These four patients played no part in the fit. Each risk reads only the values up to its time, and
# a dotted line marks the true onset.

risks = monitor.predict_proba_path(X.iloc[:4])[True]
figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
for patient in range(4):
    (line,) = axes.plot(risks[patient], drawstyle="steps-post", label=f"Patient {patient}")
    if patient % 2:
        axes.axvline(onsets[patient], color=line.get_color(), linestyle=":")
axes.set(xlabel="Hour", ylabel="Probability of being ill")
axes.legend()

# %%
# The attributions show which of patient 1's values raised the last risk.

AttributionDisplay.from_estimator(monitor, X, series=1, target=True)
