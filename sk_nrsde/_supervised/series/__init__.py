"""Series as the input of a classifier, a regressor or a survival model."""
