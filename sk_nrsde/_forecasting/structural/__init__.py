"""The default forecaster: an unobserved components model, which a small network corrects.

A series is a level, a damped trend, reverting modes, a cycle, seasons, a regression and an error,
as in Harvey's structural time series models, but in continuous time. Kalman filters read the past.
"""
