"""Images as the input of a classifier."""
