"""The network and the scaling of `ITDSampler`."""
