"""Scripts that a toolchain's Python runs. They cannot import Edgehaul, and import their framework only when run."""
