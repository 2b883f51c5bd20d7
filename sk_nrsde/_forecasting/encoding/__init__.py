"""From a `History` to the grid of transformed values that every forecasting model reads."""
