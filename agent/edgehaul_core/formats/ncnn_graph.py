"""The text of ncnn's `.param` file, which has one line for each layer, in the order of execution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

INT8_TYPES = frozenset(["Convolution", "ConvolutionDepthWise", "InnerProduct"])
INT8_SETTING = 8
"""In those layers, this setting is not 0 if they compute on 8-bit integers."""

_MAGIC = "7767517"


@dataclass(frozen=True)
class NcnnLayer:
    """`inputs` and `outputs` name blobs. Each of the `settings` is `number=value`."""

    type: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    settings: tuple[str, ...] = ()

    @property
    def is_int8(self) -> bool:
        return self.type in INT8_TYPES and self.integer(INT8_SETTING) != 0

    def integer(self, number: int, default: int = 0) -> int:
        """The value of a setting, or `default` unless it is there and an integer."""
        values = (value for key, _, value in (each.partition("=") for each in self.settings) if key == str(number))
        value = next(values, "")
        return int(value) if len(value) < 12 and value.removeprefix("-").isdecimal() else default

    def with_setting(self, number: int, value: int) -> NcnnLayer:
        others = (setting for setting in self.settings if not setting.startswith(f"{number}="))
        return replace(self, settings=(*others, f"{number}={value}"))


def parse_layers(text: str) -> list[NcnnLayer]:
    """Raises ValueError unless each blob is made once, before it is read. ncnn itself trusts the file in that."""
    lines = [words for line in text.split("\n") if (words := line.split())]
    if len(lines) < 3 or lines[0] != [_MAGIC] or lines[1][0] != str(len(lines) - 2):
        raise ValueError("its graph does not start with ncnn's mark and the number of layers")
    layers, made = [], set[str]()
    for number, words in enumerate(lines[2:], 1):
        if len(words) < 4 or not (words[2].isdecimal() and words[3].isdecimal() and "".join(words).isprintable()):
            raise ValueError(f"layer {number} is malformed")
        middle = 4 + int(words[2])
        end = middle + int(words[3])
        layer = NcnnLayer(words[0], words[1], tuple(words[4:middle]), tuple(words[middle:end]), tuple(words[end:]))
        is_new = made.isdisjoint(layer.outputs) and len(set(layer.outputs)) == len(layer.outputs)
        if end > len(words) or not (is_new and made.issuperset(layer.inputs)):
            raise ValueError(f"layer {number} is not connected to the layers before it")
        made.update(layer.outputs)
        layers.append(layer)
    return layers


def format_layers(layers: Sequence[NcnnLayer]) -> str:
    lines = [_MAGIC, f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"]
    for layer in layers:
        counts = (str(len(layer.inputs)), str(len(layer.outputs)))
        lines.append(" ".join([layer.type, layer.name, *counts, *layer.inputs, *layer.outputs, *layer.settings]))
    return "\n".join(lines) + "\n"
