"""Writes a model's tensors as the table that `models.c` reads: `tables.py FOLDER FLOAT16 MODEL`."""

import math
import os
import sys
import zlib
from pathlib import Path

import numpy as np

from edgehaul_core.formats import read_header
from edgehaul_core.formats.binary.source import BoundedReader
from edgehaul_core.formats.om.graph import ModelDef

ROUND_TO_FLOAT16 = b"stand-in: round to float16"
SPARSE_OUTPUTS = b"stand-in: write only positive results"

_DTYPES = ["float32", "float16", "int8", "int32", "uint8", "", "int16", "uint16", "uint32", "int64", "uint64"]
_DTYPES += ["float64", "bool"]
_STYLES = ["fixed", "batch", "image_size", "dims", "ranges"]


def write_table(folder, float16, model):
    content, header = model.read_bytes(), read_header(model)
    gears = header.gears.values if header.gears else ()
    ranged = any(None in spec.shape for spec in header.inputs + header.outputs)
    style = header.gears.kind if gears else "ranges" if ranged else "fixed"
    # The sizes of the variable dimensions run on from one input to the next only where each input has its own.
    shared = style in ("batch", "image_size")
    limits = [size for spec in header.inputs for size in _limits(spec)]
    choices = gears or [limits]
    inputs = [_filled(header.inputs, choice, shared) for choice in choices]
    outputs = [_filled(header.outputs, choice, True) for choice in choices]
    flags = [_STYLES.index(style), int(float16 or ROUND_TO_FLOAT16 in content), int(SPARSE_OUTPUTS in content)]
    pictures, shown = _dynamic_aipp(model, header), len(header.inputs) + bool(gears)
    lines = [_line(*flags, int(header.external_weights), len(gears), shown + len(pictures), len(header.outputs))]
    for gear, shapes in zip(gears, inputs, strict=False):
        # A gear of dimensions covers the inputs that atc was told of, in that order, and no others.
        by_name = dict(zip((spec.name for spec in header.inputs), shapes, strict=True))
        sizes = [size for name in header.gears.input_order for size in by_name[name]]
        lines.append(_counted(sizes if style == "dims" else gear))
    for index, spec in enumerate(header.inputs):
        if spec.name in pictures:
            _, stated, target = pictures[spec.name]
            aipp = [shown + list(pictures).index(spec.name), *target]
            lines += [spec.name, _line(4, 1, target[-1]), *[_counted(stated)] * (2 + len(gears)), _counted(aipp)]
        else:
            lines += _tensor(spec, [shapes[index] for shapes in inputs], bool(gears))
    if gears:
        lines += _vector("ascend_mbatch_shape_data", "int32", len(gears[0]), gears)
    for name, _, (batch, *_) in pictures.values():
        lines += _vector(name, "uint8", 64 + 96 * batch, gears)
    for index, spec in enumerate(header.outputs):
        lines += _tensor(spec, [shapes[index] for shapes in outputs], bool(gears))
    draft = folder / f"draft-{os.getpid()}"
    draft.write_text("\n".join(lines) + "\n")
    draft.replace(folder / f"{zlib.adler32(content):08x}")


def _dynamic_aipp(model, header):
    """By input: the name of its parameters' input, the shape that AscendCL reports, and the C code's AippTarget.

    These come from the graph's attributes, as the real loader's do, so that a mistake in the header is not shared.
    """
    found = {}
    with model.open("rb") as file:
        partition = next(each for each in header.partitions if each.type_name == "MODEL_DEF")
        definition = ModelDef(BoundedReader(file, model.name), partition)
        for op in definition.root_ops({"Data"}):
            if op.attributes.text("_data_related_aipp_mode") == "dynamic_aipp":
                records = [text.split(":") for text in op.attributes.texts("_aipp_inputs")]
                layout, *_, sizes = max(records, key=lambda record: int(record[3]))
                axes = dict(zip(layout, map(int, sizes.split(",")), strict=True))
                most_bytes = op.attributes.nested("aipp").integer("max_src_image_size")
                found[op.name] = (
                    op.attributes.text("_data_aipp_data_name_map"),
                    op.attributes.dimensions("_dynamic_aipp_input_dims"),
                    [*map(axes.get, "NCHW"), int(layout == "NCHW"), most_bytes],
                )
    return found


def _vector(name, dtype, count, gears):
    item = np.dtype(dtype).itemsize
    return [name, _line(_DTYPES.index(dtype), item, item * count), *[_counted([count])] * (2 + len(gears)), "0"]


def _limits(spec):
    """An input with one free dimension and a stated size has the range that fills that size."""
    if spec.size_bytes and spec.shape.count(None) == 1:
        return [spec.size_bytes // np.dtype(spec.dtype).itemsize // math.prod(filter(None, spec.shape))]
    return [-1] * spec.shape.count(None)


def _filled(specs, choice, shared):
    shapes, sizes = [], iter(choice)
    for spec in specs:
        sizes = iter(choice) if shared else sizes
        shapes.append([next(sizes, -1) if size is None else size for size in spec.shape])
    return shapes


def _tensor(spec, shapes, geared):
    item, most = np.dtype(spec.dtype).itemsize, max(shapes, key=math.prod)
    size_bytes = spec.size_bytes if spec.is_packed else 0 if -1 in most else math.prod(most) * item
    stated = [-1 if size is None else size for size in spec.shape]
    described = [stated, most, *(shapes if geared else [])]
    return [spec.name, _line(_DTYPES.index(spec.dtype), item, size_bytes), *map(_counted, described), "0"]


def _line(*numbers):
    return " ".join(map(str, numbers))


def _counted(numbers):
    return _line(len(numbers), *numbers)


if __name__ == "__main__":
    write_table(Path(sys.argv[1]), sys.argv[2] == "True", Path(sys.argv[3]))
