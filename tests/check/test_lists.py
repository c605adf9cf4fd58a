"""Detections are a set: their order is free, and their content is not."""

import numpy as np
import pytest

from support.verdicts import PRECISIONS, normal, reference_of, verdict

SELECTING = """g (float[1, 30, 4] boxes, float[1, 1, 30] scores) => (float[] y)
    <int64[1] most = {20}, float[1] overlap = {0.9}, float[1] least = {0.25}, int64 two = {2},
     int64[2] column = {30, 1}, int64[2] table = {30, 4}> {
    kept = NonMaxSuppression(boxes, scores, most, overlap, least)
    which = Gather<axis = 1>(kept, two)
    b = Reshape(boxes, table)  s = Reshape(scores, column)  rows = Concat<axis = 1>(b, s)
    y = Gather(rows, which)
}"""
APART = """g (float[1, 30, 4] all, float[1, 30] x) => (float[1, 6, 4] boxes, float[1, 6] scores, int64[1, 6] labels)
    <int64[1] k = {6}, int64[1] first = {0}> {
    scores, labels = TopK(x, k)  which = Squeeze(labels, first)  boxes = Gather<axis = 1>(all, which)
}"""


def scene(*scores, seed=0):
    corners = np.random.default_rng(seed).uniform(0, 600, (1, 30, 2))
    boxes = np.concatenate([corners, corners + 30], 2).astype(np.float32)
    return {"boxes": boxes, "scores": np.float32([[[*scores, *[0.01] * (30 - len(scores))]]])}


def of_rows(change):
    return lambda outputs: {"y": change(outputs["y"])}


@pytest.mark.parametrize("precision", PRECISIONS)
def test_detections_may_come_in_any_order_and_must_all_be_there(save, precision):
    reference = reference_of(save(SELECTING), precision, inputs=[scene(0.93, 0.81, 0.81, 0.62, 0.87)])
    assert verdict(reference, of_rows(lambda rows: rows[::-1])) == "passed"
    for wrong in (lambda rows: rows[1:], lambda rows: rows[:-1], lambda rows: rows[[0, 0, 1, 2, 3]], lambda r: r[:0]):
        assert "entries of its list are missing" in verdict(reference, of_rows(wrong))
    swapped_scores = of_rows(lambda rows: np.concatenate([rows[:, :4], rows[::-1, 4:]], 1))
    assert verdict(reference, swapped_scores).startswith("refused")


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_detection_at_the_threshold_may_be_missing_or_extra(save, precision):
    model = save(SELECTING)
    above, below = (reference_of(model, precision, inputs=[scene(0.9, 0.7, 0.25 + d)]) for d in (1e-4, -1e-4))
    assert [len(each.expected[0]["y"]) for each in (above, below)] == [3, 2]
    assert verdict(above, lambda _: below.expected[0]) == verdict(below, lambda _: above.expected[0]) == "passed"


def test_outputs_that_list_the_same_entries_must_be_in_one_order(save):
    sample = {"all": scene()["boxes"], "x": np.random.default_rng(0).random((1, 30), np.float32)}
    reference = reference_of(save(APART), inputs=[sample])

    def reversing(*names):
        return lambda outputs: outputs | {name: outputs[name][:, ::-1] for name in names}

    assert verdict(reference, reversing("boxes", "scores", "labels")) == "passed"
    assert verdict(reference, reversing("boxes", "scores")).startswith("refused")
    assert verdict(reference, reversing("boxes")).startswith("refused")


def test_the_best_classes_change_places_only_where_they_tie(save):
    model = save("g (float[1, 9] x) => (float[1, 3] s, int64[1, 3] i) <int64[1] k = {3}> { s, i = TopK(x, k) }")
    reference = reference_of(model, inputs={"x": np.float32([[0.1, 0.7, 0.9, 0.7, 0, 0, 0, 0, 0]])})
    assert verdict(reference, lambda outputs: outputs | {"i": outputs["i"][:, [0, 2, 1]]}) == "passed"
    assert verdict(reference, lambda outputs: outputs | {"i": outputs["i"][:, [1, 0, 2]]}).startswith("refused")
    assert verdict(reference, lambda outputs: {n: a[:, ::-1] for n, a in outputs.items()}).startswith("refused")


@pytest.mark.parametrize("last", ["y = Identity(z)", "y, i = TopK(z, k)"])
def test_the_rows_of_a_batch_are_no_set(save, last):
    graph = f"g (float[3, 8] x) => (float[3, 6] y) <int64[1] k = {{6}}> {{ z = MatMul(x, w)  {last} }}"
    reference = reference_of(save(graph, w=normal(8, 6)))
    assert verdict(reference, of_rows(lambda rows: rows[::-1])).startswith("refused")


@pytest.mark.parametrize(
    "body",
    [
        "<int64[1] k = {1}> { gate, expert = TopK(x, k)  y = Mul(x, gate) }",
        "{ s = Shape(x)  ones = ConstantOfShape<value = float[1] {1}>(s)  n = NonZero(ones)  c = Size(n)"
        "  f = Cast<to = 1>(c)  y = Mul(x, f) }",
    ],
    ids=["routing", "a range"],
)
@pytest.mark.parametrize("shape", [[1, 12, 10], [3, 5], [1, 3, 16, 16]])
def test_a_selection_inside_a_model_does_not_free_the_order_of_its_output(save, body, shape):
    reference = reference_of(save(f"g (float{shape} x) => (float{shape} y) {body}"))
    assert verdict(reference, of_rows(lambda y: np.flip(y, int(len(y) == 1)))).startswith("refused")


def test_the_best_classes_keep_their_order_where_their_scores_are_not_given(save):
    model = save("g (float[1, 20] x) => (int64[1, 5] y) <int64[1] k = {5}> { s, y = TopK(x, k) }")
    assert verdict(reference_of(model), of_rows(lambda best: best[:, ::-1])).startswith("refused")
