"""Draw a gated hidden path and a forecast, into the image file that the argument names."""

import sys

import matplotlib.pyplot as plt
from sktime.datasets import load_airline, load_UCR_UEA_dataset

from sk_nrsde import LatentSDEForecaster, NeuralCDEClassifier
from sk_nrsde.plotting import ForecastDisplay, HiddenPathDisplay

X, y = load_UCR_UEA_dataset("GunPoint", split="train")
classifier = NeuralCDEClassifier(random_state=0).fit(X, y)
forecaster = LatentSDEForecaster(random_state=0).fit(load_airline())

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
HiddenPathDisplay.from_estimator(classifier, X, ax=left)
ForecastDisplay.from_estimator(forecaster, fh=range(1, 25), ax=right)
left.set_title("Hidden units under NRSDE")
right.set_title("LatentSDEForecaster on airline passengers")
figure.savefig(sys.argv[1], dpi=90)
