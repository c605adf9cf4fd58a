"""Large values do not hide small ones, and rounding noise is not taken for a fault."""

import numpy as np
import pytest

from support.verdicts import PRECISIONS, normal, reference_of, verdict

each_precision = pytest.mark.parametrize("precision", PRECISIONS)


def rows(count, width, samples=8):
    return [{"x": normal(count, width, seed=seed)} for seed in range(1, samples + 1)]


def changed(index, change):
    def answers(outputs):
        outputs["y"][index] = change(outputs["y"][index])
        return outputs

    return answers


def detector(save, anchors, classes, layout=""):
    """Boxes in pixels beside scores, as [anchors, 4 + classes] until `layout` rearranges `z`."""
    graph = f"""g (float[{anchors}, 16] x) => (float[] y) <int64[2] flat = {{1, -1}}> {{
        b = MatMul(x, wb)  unit = Sigmoid(b)  boxes = Mul(unit, size)
        s = Gemm(x, ws, bias)  scores = Sigmoid(s)
        z = Concat<axis = 1>(boxes, scores)  {layout or "y = Identity(z)"}
    }}"""
    weights = {"wb": normal(16, 4, scale=0.2), "ws": normal(16, classes, scale=0.4)}
    return save(graph, size=np.float32(640), bias=np.full(classes, -1, np.float32), **weights)


@each_precision
@pytest.mark.parametrize(("anchors", "classes"), [(300, 80), (40, 1), (1, 1), (3, 200)])
def test_scores_are_judged_beside_boxes(save, precision, anchors, classes):
    reference = reference_of(detector(save, anchors, classes), precision, inputs=rows(anchors, 16))
    assert verdict(reference, lambda outputs: outputs) == "passed"
    found = verdict(reference, changed(np.s_[:, 4:], lambda scores: 0))
    assert found.startswith("refused") and "on sample" in found and "column" in found and " 4" in found


@each_precision
def test_the_axis_of_the_scores_does_not_matter(save, precision):
    reference = reference_of(detector(save, 64, 3, "y = Transpose(z)"), precision, inputs=rows(64, 16))
    assert "rows 4 to 6 (axis 0)" in verdict(reference, changed(np.s_[4:], lambda scores: 0))


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_scores_are_judged_in_a_flattened_output(save, precision):
    reference = reference_of(detector(save, 50, 1, "y = Reshape(z, flat)"), precision)
    assert verdict(reference, changed(np.s_[:, 4::5], lambda scores: 0.7 * scores)).startswith("refused")


@each_precision
def test_a_quiet_channel_is_judged_beside_a_loud_one(save, precision):
    scales = np.float32([1000, 1000, 1000, 0.01])
    model = save("g (float[64, 16] x) => (float[64, 4] y) { y = MatMul(x, w) }", w=normal(16, 4) * scales)
    found = verdict(reference_of(model, precision, inputs=rows(64, 16)), changed(np.s_[:, 3], np.negative))
    assert "column 3 (axis 1)" in found


@each_precision
@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
@pytest.mark.parametrize("where", [np.eye(1, 12, 3, dtype=bool), ~np.tri(12, dtype=bool)], ids=["one", "causal"])
def test_a_mask_hides_nothing(save, precision, mask, where):
    graph = f"g (float[{len(where)}, 16] x) => (float[] y) {{ z = MatMul(x, w)  y = Add(z, mask) }}"
    model = save(graph, w=normal(16, 12), mask=np.where(where, mask, 0).astype(np.float32))
    reference = reference_of(model, precision, inputs=rows(len(where), 16))
    assert verdict(reference, model) == "passed"
    assert verdict(reference, changed(~where, lambda logits: 1.2 * logits)).startswith("refused")
    assert verdict(reference, changed(where, lambda masks: 0)).startswith("refused")


@each_precision
@pytest.mark.parametrize(("large", "small"), [(19, 1), (190, 10), (3, 1)])
@pytest.mark.parametrize("scale", [0.005, 1])
def test_a_few_small_values_are_judged_in_a_long_row_of_large_ones(save, precision, large, small, scale):
    weights = normal(16, large + small) * np.float32([640] * large + [scale] * small)
    reference = reference_of(
        save("g (float[1, 16] x) => (float[] y) { y = MatMul(x, w) }", w=weights), precision, inputs=rows(1, 16)
    )
    assert verdict(reference, changed(np.s_[:, large:], lambda values: 0)).startswith("refused")


def test_rounding_an_input_may_turn_a_label(save):
    reference = reference_of(save("g (float[1, 400] x) => (int32[1, 400] y) { y = Cast<to = 6>(x) }"), "float16")
    answers = ({"y": sample["x"].astype(np.float16).astype(np.int32)} for sample in reference.inputs)
    assert verdict(reference, lambda _: next(answers)) == "passed"


def test_a_mask_may_be_clamped_to_float16_and_a_large_value_may_not(save):
    def clamped(first):
        graph = "g (float[1, 16] x) => (float[1, 12] y) { y = Gemm(x, w, b) }"
        model = save(graph, w=normal(16, 12), b=np.float32([first] + [0] * 11))
        return verdict(
            reference_of(model, "float16", inputs=rows(1, 16)), changed(..., lambda y: y.clip(-65504, 65504))
        )

    assert clamped(-1e9) == "passed"
    assert clamped(1e6).startswith("refused")


@each_precision
def test_an_offset_does_not_hide_the_top_class(save, precision):
    graph = "g (float[1, 16] x) => (float[1, 10] y) { y = Gemm(x, w, b) }"
    model = save(graph, w=normal(16, 10, scale=0.25), b=np.full(10, 40, np.float32))
    reference = reference_of(model, precision, inputs=rows(1, 16))
    assert verdict(reference, changed(..., lambda logits: logits[:, ::-1])).startswith("refused")


def swapping_the_best_two(samples):
    """Only on so many samples."""
    left = iter(range(samples))

    def answers(outputs):
        (logits,) = outputs.values()
        second, first = np.argsort(logits[0])[-2:]
        if next(left, None) is not None:
            logits[0, [first, second]] = logits[0, [second, first]]
        return outputs

    return answers


@pytest.mark.parametrize(
    ("name", "swapped", "result"),
    [("logits", 1, "passed"), ("logits", 3, "top class changes in 3 of 8"), ("embedding", 8, "passed")],
)
def test_int8_may_turn_one_near_tie_of_classes_and_not_several(save, name, swapped, result):
    model = save(f"g (float[1, 50] x) => (float[1, 50] {name}) {{ {name} = MatMul(x, w) }}", w=np.eye(50, dtype="f"))
    samples = rows(1, 50)
    for sample in samples:
        sample["x"][0, :2] = 4, 3.9
    assert result in verdict(reference_of(model, "int8", inputs=samples), swapping_the_best_two(swapped))


def test_int8_may_not_move_scores_across_a_threshold(save):
    reference = reference_of(detector(save, 300, 3), "int8", inputs=rows(300, 16))
    assert verdict(reference, changed(np.s_[:, 4:], lambda scores: scores + 0.01)) == "passed"
    lowered = changed(np.s_[:, 4:], lambda scores: np.where((scores > 0.5) & (scores < 0.6), scores - 0.11, scores))
    assert "scores cross 0.5" in verdict(reference, lowered)


def test_anchors_do_not_hide_the_boxes_offsets_in_int8(save):
    graph = "g (float[200, 16] x) => (float[200, 4] y) { offsets = MatMul(x, w)  y = Add(offsets, anchors) }"
    anchors = np.abs(normal(200, 4, scale=300))
    model = save(graph, w=normal(16, 4), anchors=anchors)
    assert verdict(reference_of(model, "int8", inputs=rows(200, 16)), lambda _: {"y": anchors}).startswith("refused")


def test_the_float16_bounds_follow_the_models_own_noise(save):
    """Subtracting two large results leaves their rounding errors."""

    def allowed_share(offset):
        graph = "g (float[64, 16] x) => (float[64, 16] y) { a = Add(x, k)  y = Sub(a, k) }"
        reference = reference_of(save(graph, k=np.float32(offset)), "float16", inputs=(samples := rows(64, 16)))
        half = np.float16(offset)
        answers = iter(({"y": ((s["x"].astype(np.float16) + half) - half).astype(np.float32)}) for s in samples)
        assert verdict(reference, lambda _: next(answers)) == "passed"
        return reference.bounds[0]["y"].largest[0] / np.abs(reference.expected[0]["y"]).max()

    assert allowed_share(0) < 0.01 < 0.03 < allowed_share(50)


@pytest.mark.parametrize("width", [2, 10, 1000])
@pytest.mark.parametrize("samples", [1, 8])
@pytest.mark.parametrize("last", ["Identity", "Relu", "Softmax"])
def test_a_value_that_is_near_zero_by_chance_is_allowed_its_rounding(save, width, samples, last):
    for seed in range(12):
        weights = normal(64, width, seed=100 + seed, scale=0.3)
        model = save(f"g (float[1, 64] x) => (float[] y) {{ z = MatMul(x, w)  y = {last}(z) }}", w=weights)
        given = rows(1, 64, samples)
        plain = save(f"g (float[1, {width}] z) => (float[] y) {{ y = {last}(z) }}", "last.onnx")
        halves = [{"z": (sample["x"].astype("f2") @ weights.astype("f2")).astype("f4")} for sample in given]
        answers = iter(reference_of(plain, inputs=halves).expected)
        found = verdict(reference_of(model, "float16", inputs=given), lambda _: next(answers))  # noqa: B023
        assert not found.startswith("refused"), found


def test_a_tolerance_loosens_the_parts_with_the_whole(save):
    model, off = detector(save, 64, 3), changed(..., lambda values: 1.02 * values)
    assert verdict(reference_of(model), off).startswith("refused")
    loose = reference_of(model, tolerance=0.05)
    assert verdict(loose, off) == "passed"
    assert verdict(loose, changed(np.s_[:, 4:], lambda scores: 0)).startswith("refused")


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_a_label_map_may_differ_at_its_edges_and_may_not_lose_a_small_object(save, precision):
    model = save("g (float[100, 100] x) => (bool[100, 100] y) <float t = {1.8}> { y = Greater(x, t) }")
    reference = reference_of(model, precision, inputs=rows(100, 100, 2))
    assert verdict(reference, changed(np.s_[0, :2], np.logical_not)) == "passed"
    assert verdict(reference, changed(..., lambda labels: False)).startswith("refused")
