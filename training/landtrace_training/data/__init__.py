"""Training data: finding, reading, splitting, sampling and augmenting it."""
