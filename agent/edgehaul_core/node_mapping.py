"""Which nodes of a graph each node of its rewritten form stands for. The rewriter is our compiler, or a runtime.

A value that kept its name is taken to be the same value. So a node stands for whatever produced its outputs, back
to the values that still exist. Where a change of layout or precision renamed the values, nodes are recognised by
their own names, or else by their operator, their place and their weights.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from edgehaul_core.formats.onnx.graph import CONTROL_FLOW, Wiring

# These hand on their first input in another layout, precision or place.
_ADAPTERS = frozenset(
    [
        *("ReorderInput", "ReorderOutput", "Transpose", "Reshape", "MemcpyFromHost", "MemcpyToHost", "Identity"),
        *("Cast", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"),
    ]
)
# A runtime fuses these into the node before them.
_EPILOGUES = frozenset(
    ["Add", "Sum", "Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "QuantizeLinear"]
)
_VARIANT = re.compile(r"^(?:Nhwc|Fused|QLinear|DynamicQuantize(?!Linear))+|Integer(?:ToFloat)?$")
_KIN = {"Gemm": "MatMul", "QGemm": "MatMul", "Upsample": "Resize", "ReorderOutput": "Transpose"}
# ONNX Runtime puts this before the name of a float16 value that it computes in float32.
_WIDENED = "InsertedPrecisionFreeCast_"
# It names a blocked node after the value that it made when it was converted.
_BLOCKED = re.compile(rf"(?:{_WIDENED})?(.+?)(_bn|_mul)?_nchwc(?:_token_\d+)?")
_SEARCHED_VALUES = 64


@dataclass(frozen=True)
class NodeOrigin:
    """Labels in the earlier graph, in its order. An `added` node only serves those, as a change of layout does."""

    labels: tuple[str, ...]
    added: bool


def origins(before: Wiring, after: Wiring) -> list[NodeOrigin]:
    """One for each node of `after`, which must be in the order of execution."""
    return _Matching(before, after).origins()


def _family(op: str) -> str:
    plain = _VARIANT.sub("", op)
    return _KIN.get(plain, plain)


class _Matching:
    """Nodes are indices: `old` ones into the earlier graph, `new` ones into the later."""

    def __init__(self, before: Wiring, after: Wiring) -> None:
        self._old, self._new = before.nodes, after.nodes
        self._producer = {name: old for old, node in enumerate(self._old) for name in node.outputs}
        self._named = {node.name: old for old, node in enumerate(self._old) if node.name}
        self._readers: dict[str, list[int]] = defaultdict(list)
        for old, node in enumerate(self._old):
            for name in node.inputs:
                self._readers[name].append(old)
        self._varying = self._varying_values(before.inputs)
        known = self._producer.keys() | before.inputs
        values = {name for node in self._new for name in (*node.inputs, *node.outputs)}
        self._kept = values & known
        # For a value of the later graph, the earlier value that it holds or is about to be turned into.
        self._same = {name: name.removeprefix(_WIDENED) for name in values if name.removeprefix(_WIDENED) in known}
        self._claims: list[set[int]] = [set() for _ in self._new]
        self._owner: dict[int, int] = {}

    def origins(self) -> list[NodeOrigin]:
        for new in reversed(range(len(self._new))):
            self._match_by_names(new)
        self._match_by_place()
        self._claim_epilogues()
        for new in range(len(self._new)):
            self._claim_back(new)
        added = [not claims for claims in self._claims]
        self._lend_to_added()
        return [
            NodeOrigin(tuple(self._old[old].label for old in sorted(claims)), is_added)
            for claims, is_added in zip(self._claims, added)
        ]

    def _varying_values(self, inputs: Iterable[str]) -> set[str]:
        """Those that depend on a request. The nodes that make the others are weights in another form."""
        pending = [*inputs, *(name for node in self._old if node.op in CONTROL_FLOW for name in node.outputs)]
        varying = set()
        while pending:
            if (name := pending.pop()) not in varying:
                varying.add(name)
                pending += [made for old in self._readers[name] for made in self._old[old].outputs]
        return varying

    def _claim(self, new: int, old: int) -> None:
        self._claims[new].add(old)
        self._owner[old] = new

    def _is_renamed(self, new: int) -> bool:
        return not any(name in self._same for name in self._new[new].outputs)

    def _match_by_names(self, new: int) -> None:
        node = self._new[new]
        namesake = self._named.get(node.name)
        if namesake is not None and _family(self._old[namesake].op) == _family(node.op):
            self._claim(new, namesake)
        values = [self._same[name] for name in node.outputs if name in self._same]
        makers = [self._producer[name] for name in values if name in self._producer]
        adapts = node.op in _ADAPTERS and node.inputs and node.inputs[0] not in self._kept
        inherited = self._claims[new] or any(_family(self._old[old].op) == _family(node.op) for old in makers)
        if adapts and values and not inherited:
            self._same.setdefault(node.inputs[0], values[0])
            return
        if blocked := _BLOCKED.fullmatch(node.name):
            value = next((name for name in (blocked[1] + (blocked[2] or ""), blocked[1]) if name in self._producer), "")
            makers += [self._producer[value]] if value else []
        for old in makers:
            self._claim(new, old)

    def _match_by_place(self) -> None:
        """A node that no name gave away is the next of its kind after the nodes that feed it."""
        fronts: dict[str, tuple[str, ...]] = {name: (name,) for name in self._kept & self._varying}
        for new, node in enumerate(self._new):
            fed = [fronts[name] for name in node.inputs if name in fronts]
            if fed and not self._claims[new] and node.op not in _ADAPTERS:
                first, *others = (self._unclaimed_after(front) for front in fed)
                kin = [old for old in first if _family(self._old[old].op) == _family(node.op)]
                if kin := [old for old in kin if all(old in other for other in others)]:
                    self._claim(new, max(kin, key=lambda old: len(self._names_around(old) & set(node.inputs))))
            made = tuple(name for old in sorted(self._claims[new]) for name in self._old[old].outputs)
            for name in node.outputs if fed else ():
                fronts.setdefault(name, made or fed[0])

    def _unclaimed_after(self, front: tuple[str, ...]) -> dict[int, None]:
        """The nearest first."""
        values, found = list(front), dict[int, None]()
        for name in values:
            for old in self._readers[name][:_SEARCHED_VALUES]:
                if old not in self._owner and old not in found and len(values) < _SEARCHED_VALUES:
                    found[old] = None
                    values += self._old[old].outputs
        return found

    def _names_around(self, old: int) -> set[str]:
        """What the node reads, and what its neighbours do: a quantized node takes over their weights and scales."""
        node = self._old[old]
        near = [self._producer[name] for name in node.inputs if name in self._producer]
        near += [reader for name in node.outputs for reader in self._readers[name]]
        return {name for index in (old, *near) for name in self._old[index].inputs}

    def _claim_epilogues(self) -> None:
        """Of two nodes that feed a fused sum, the later one adds."""
        for old, node in enumerate(self._old):
            if old not in self._owner and node.op in _EPILOGUES:
                makers = (self._producer.get(name, -1) for name in node.inputs if name not in self._kept)
                owners = [self._owner[maker] for maker in makers if maker in self._owner]
                if owners and self._is_renamed(max(owners)):
                    self._claim(max(owners), old)

    def _claim_back(self, new: int) -> None:
        pending = sorted(self._claims[new])
        while pending:
            for name in self._old[pending.pop()].inputs:
                old = self._producer.get(name)
                if old is not None and old not in self._owner and name in self._varying and name not in self._kept:
                    self._claim(new, old)
                    pending.append(old)

    def _lend_to_added(self) -> None:
        """An added node serves the node whose result it finishes, or else those that read it."""
        maker = {name: new for new, node in enumerate(self._new) for name in node.outputs}
        reader = {name: new for new, node in reversed(list(enumerate(self._new))) for name in node.inputs}

        def borrow(new: int, names: Iterable[str], neighbours: dict[str, int]) -> None:
            lenders = (self._claims[neighbours[name]] for name in names if name in neighbours)
            self._claims[new] = self._claims[new] or next(filter(None, lenders), set())

        for new, node in enumerate(self._new):
            if not self._is_renamed(new):
                borrow(new, node.inputs, maker)
        for new in reversed(range(len(self._new))):
            borrow(new, self._new[new].outputs, reader)
        for new, node in enumerate(self._new):
            borrow(new, node.inputs, maker)
