"""A stand-in for rknn-toolkit2, run in place of its toolchain's Python: `toolkit.py -I PROGRAM [ARGUMENT]`.

It writes synthetic files, and simulates with ONNX Runtime, rounding only the inputs. It fails as the real one does.
`make test-rknn` runs the same tests against the real toolkit.
"""

import runpy
import sys
import types
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgehaul_core.formats import read_header
from support.rockchip.files import write_rknn

CHIPS = ("rk3562", "rk3566", "rk3568", "rk3576", "rk3588", "rv1126b")


class RKNN:
    def config(self, target_platform, custom_string=None, auto_hybrid_cos_thresh=0.98):
        if target_platform not in CHIPS:
            raise ValueError(f"Invalid target_platform '{target_platform}'!")
        self._soc, self._custom, self._min_cosine = target_platform, custom_string, auto_hybrid_cos_thresh
        return 0

    def load_onnx(self, model, inputs=(), input_size_list=()):
        import onnxruntime

        self._header, self._session = read_header(Path(model)), onnxruntime.InferenceSession(model)
        shapes = dict(zip(inputs, map(tuple, input_size_list), strict=True))
        self._inputs = [replace(spec, shape=shapes.get(spec.name, spec.shape)) for spec in self._header.inputs]
        assert all(isinstance(size, int) for spec in self._inputs for size in spec.shape), "a shape is not fixed"
        return 0

    def build(self, do_quantization, dataset, auto_hybrid):
        if "NonZero" in self._header.onnx_operators():
            raise ValueError("The input 0 of NonZero('y') need to be constant!")
        if "Det" in self._header.onnx_operators():
            print("No lowering found for: y, node type = Det, use CustomOperatorLower instead.")
        self._int8, self._steps = do_quantization, [None] * len(self._inputs)
        if do_quantization and not (auto_hybrid and self._min_cosine >= 0.99999):
            samples = [list(map(np.load, line.split())) for line in Path(dataset).read_text().splitlines()]
            self._steps = [np.ptp(np.append(values, 0)) / 255 for values in zip(*samples, strict=True)]
        return 0

    def export_rknn(self, path):
        answers = self._run([np.zeros(spec.shape, spec.dtype) for spec in self._inputs])
        outputs = [replace(spec, shape=array.shape) for spec, array in zip(self._header.outputs, answers, strict=True)]
        inputs, outputs = (
            [replace(spec, dtype="float32") if "float" in spec.dtype else spec for spec in side]
            for side in (self._inputs, outputs)
        )
        write_rknn(Path(path), inputs, outputs, soc=self._soc, int8=self._int8, custom=self._custom)
        return 0

    def init_runtime(self):
        return 0

    def inference(self, inputs, data_format):
        assert data_format == ["nchw"] * len(inputs)
        assert [array.shape for array in inputs] == [spec.shape for spec in self._inputs]
        return self._run(list(map(_rounded, inputs, self._steps)))

    def _run(self, inputs):
        feed = {spec.name: array.astype(spec.dtype) for spec, array in zip(self._inputs, inputs, strict=True)}
        return [each.astype("float32") if each.dtype.kind == "f" else each for each in self._session.run(None, feed)]


def _rounded(array, step):
    if array.dtype.kind != "f":
        return array
    return np.round(array / step) * step if step else array.astype("float16")


if __name__ == "__main__":
    sys.modules["rknn"] = sys.modules["rknn.api"] = types.SimpleNamespace(RKNN=RKNN)
    del sys.argv[:2]
    runpy.run_path(sys.argv[0], run_name="__main__")
