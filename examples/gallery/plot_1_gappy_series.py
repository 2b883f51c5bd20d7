"""
Classify series with most values missing
========================================

GunPoint (Ratanamahatana and Keogh, 2005) follows a hand that either draws a gun or only points.
Here 70% of its values are dropped, and the classifier reads the rest as they are.
"""

import matplotlib.pyplot as plt
import numpy as np
from sktime.datasets import load_UCR_UEA_dataset

from sk_nrsde import NeuralCDEClassifier
from sk_nrsde.plotting import HiddenPathDisplay

rng = np.random.default_rng(0)
X, y = load_UCR_UEA_dataset("GunPoint", split="train", return_type="numpy3D")
X_test, y_test = load_UCR_UEA_dataset("GunPoint", split="test", return_type="numpy3D")
X, X_test = (np.where(rng.random(x.shape) < 0.7, np.nan, x) for x in (X, X_test))

classifier = NeuralCDEClassifier(p=0.2, m=10, random_state=0).fit(X, y)
print(f"Test accuracy: {classifier.score(X_test, y_test):.2f}")

# %%
# On the right are six hidden units for one series. NRSDE switches each off for random stretches of
# time, which are shaded. A unit that is off does not move.

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
for label, name in [("1", "Gun"), ("2", "Point")]:
    left.plot(X[y == label][0, 0], "o", markersize=3, label=name)
left.set(xlabel="Time", ylabel="Position of the hand")
left.legend()
HiddenPathDisplay.from_estimator(classifier, X, ax=right)
