"""A runtime's kernels, and the operators of a model that lack one."""
