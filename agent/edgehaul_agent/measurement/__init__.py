"""Work beside the models that serve: the lease, timing, accuracy, layers, and builds by atc."""
