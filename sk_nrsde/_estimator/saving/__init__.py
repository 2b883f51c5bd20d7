"""One versioned state of an estimator, for pickles and for model files."""
