"""A stable linear SDE in a hidden state, and the bounded network that corrects it."""
