"""Put a model on a device and prove that it works there."""
