"""Downward adapters, for the changes that the general rule would refuse or get wrong."""

from edgehaul.compiling.opsets.lowering import arithmetic, axes, control_flow, images, indexing, layers
from edgehaul.compiling.opsets.step import Adapters

DOWN = Adapters(arithmetic.DOWN | axes.DOWN | control_flow.DOWN | images.DOWN | indexing.DOWN | layers.DOWN)
