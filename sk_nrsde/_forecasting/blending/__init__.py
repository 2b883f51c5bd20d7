"""The blend of a forecasting model with the latent neural SDE, as held-out periods weigh them."""
