"""Running a network on a device: precision, batches and the predictor."""
