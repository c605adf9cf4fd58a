"""From a picture to a tensor, and from outputs to predictions. The host and the worker run this same code."""
