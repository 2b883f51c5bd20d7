"""Classifiers and regressors. Each is an input, a task and a family."""
