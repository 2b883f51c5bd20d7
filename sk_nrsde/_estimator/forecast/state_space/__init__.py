"""The latent state of `LatentSDEForecaster`: from a history to the filter, and on to paths."""
