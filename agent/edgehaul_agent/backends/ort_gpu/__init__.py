"""The back ends for NVIDIA and AMD GPUs."""
