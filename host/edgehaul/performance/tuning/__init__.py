"""Finding the fastest variant of a model that is still right, on the device. `tuner.tune` is the way in."""
