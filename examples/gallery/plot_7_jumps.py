"""
Learn the noise of a process with jumps
=======================================

Brownian noise makes every step of an SDE normal. With ITD, the model learns the law of its steps
from the data.
"""

import matplotlib.pyplot as plt

from sk_nrsde import NeuralSDEForecaster
from sk_nrsde.datasets import make_process
from sk_nrsde.plotting import IncrementDisplay

paths = make_process("jump", 200, random_state=0)

figure, panels = plt.subplots(1, 2, figsize=(9, 3.5), sharex=True, layout="constrained")
for axes, itd in zip(panels, (False, True), strict=True):
    model = NeuralSDEForecaster(itd=itd, max_epochs=10, random_state=0).fit(paths)
    IncrementDisplay.from_estimator(model, ax=axes)
    axes.set_title("With ITD" if itd else "With Brownian noise")
