"""From a `Panel` to the controls that a classifier or a regressor reads."""
