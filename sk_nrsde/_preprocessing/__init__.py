"""What is measured and chosen on the training data, and applied to all later input."""
