"""A latent neural SDE: ``dz = gate * (rate(z, u) * (target(z, u) - z) dt + g(z, u) dITD)``.

An encoder reads the recent past into the state at a forecast's origin. ``u`` is what is known
ahead, and a network reads the values out of the state. It is trained on the CRPS of its paths.
"""
