"""The generative models behind the forecasters and the imputer."""
