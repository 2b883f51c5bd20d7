"""The latent state of `LatentSDEForecaster`: from the filters to training, and on to paths."""
