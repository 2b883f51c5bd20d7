"""What the forecasters and the imputer share."""
