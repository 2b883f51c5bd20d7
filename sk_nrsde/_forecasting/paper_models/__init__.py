"""The papers' forecasting models: SDEs on the channels, the SDE-GAN and the latent ODE."""
