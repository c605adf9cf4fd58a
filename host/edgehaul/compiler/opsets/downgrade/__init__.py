"""Downward adapters, for the changes that the general rule would refuse or get wrong."""

from edgehaul.compiler.opsets.adapter import Adapters
from edgehaul.compiler.opsets.downgrade import arithmetic, axes, control_flow, images, indexing, layers

DOWN = Adapters(arithmetic.DOWN | axes.DOWN | control_flow.DOWN | images.DOWN | indexing.DOWN | layers.DOWN)
