"""
Update a survival curve at each visit
=====================================

In this simulated trial, a marker is measured once a year, and the hazard grows with it. One model
predicts from any point of a patient's record.
"""

import matplotlib.pyplot as plt
import numpy as np

from sk_nrsde import NeuralDESurvival

rng = np.random.default_rng(0)
markers = rng.normal(0, 0.6, (400, 10)).cumsum(axis=1)
waits = rng.exponential(10 * np.exp(-markers))
has_event = (waits < 1).any(axis=1)
years = np.where(has_event, (waits < 1).argmax(axis=1), 9)
ends = years + waits[np.arange(400), years].clip(max=1)

X = [marker[None, : year + 1] for marker, year in zip(markers, years, strict=True)]
y = np.rec.fromarrays([has_event, ends], names="event,time")
model = NeuralDESurvival(random_state=0).fit(X, y)

# %%
# A new patient's marker starts low and then rises, so each later curve falls faster.

patient = np.array([[-1.0, -1.1, -0.4, 0.3, 1.2]])
figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
for year in (0, 2, 4):
    times = np.linspace(year, 9, 50)
    curve = model.predict_survival_function([patient], times, at=year)[0]
    axes.plot(times, curve, label=f"From year {year}, with a marker of {patient[0, year]}")
axes.set(xlabel="Year", ylabel="Chance of no event", ylim=(0, 1.02))
axes.legend()
