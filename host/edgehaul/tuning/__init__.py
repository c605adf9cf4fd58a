"""The fastest variant of a model that is still right, measured on the device."""
