"""
Choose the dropout by cross-validation
======================================

ItalyPowerDemand (Keogh et al., 2006) has a day of demand for power in each series, and its season
as the label. The search compares three strengths of NRSDE, of which ``p=0`` is no dropout.
"""

from sklearn.model_selection import GridSearchCV
from sktime.datasets import load_UCR_UEA_dataset

from sk_nrsde import NeuralCDEClassifier
from sk_nrsde.plotting import SearchDisplay

X, y = load_UCR_UEA_dataset("ItalyPowerDemand", split="train")
classifier = NeuralCDEClassifier(max_epochs=30, random_state=0)
grid = {"p": [0, 0.2, 0.4], "m": [3, 10]}
search = GridSearchCV(classifier, grid, scoring="neg_log_loss", cv=3).fit(X, y)

# %%
# The best setting is framed. As on most small sets, the differences are slight.

SearchDisplay.from_estimator(search)
