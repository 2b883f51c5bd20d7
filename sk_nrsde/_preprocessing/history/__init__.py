"""From a `History` to what a generative model reads."""
