"""A model is compiled, pushed, checked and run; a wrong one is refused. Everything is removed afterwards."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

DEPLOY = Path(sys.executable).with_name("deploy")
EDGES = """
<ir_version: 8, opset_import: ["": 17]>
edges (float[1, 1, height, width] x, float[1, 1, 3, 3] kernel) => (float[1, 1, height, width] y) {
    gain = Constant<value = float {0.25}>()
    scaled = Mul(kernel, gain)
    slope = Conv<pads = [1, 1, 1, 1]>(x, scaled)
    y = Relu(slope)
}
"""
SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], np.float32)


def write_model(path: str, kernel: np.ndarray) -> None:
    model = onnx.parser.parse_model(EDGES)
    model.graph.initializer.append(onnx.numpy_helper.from_array(kernel[None, None], "kernel"))
    onnx.save(model, path)


def step(remark: str, command: str, expect: int = 0) -> None:
    print(f"\n# {remark}\n$ deploy {command}", flush=True)
    code = subprocess.run([DEPLOY, *command.split()], timeout=600).returncode
    if code != expect:
        sys.exit(f"the demo expected exit code {expect} and got {code}")


def main() -> None:
    write_model("edges.onnx", SOBEL)
    write_model("transposed.onnx", SOBEL.T)
    write_model("stronger.onnx", 2 * SOBEL)
    step("What is this file?", "inspect edges.onnx")
    step("Compile it. A push does this by itself.", "compile edges.onnx -o small.onnx")
    step("Push it. The device checks its outputs before it serves.", "push edges.onnx --device local")
    step("Run it.", "run edges --device local")
    step("The same push again sends nothing.", "push edges.onnx --device local")
    wrong = "push transposed.onnx --name edges --source edges.onnx --no-compile --device local"
    step("A conversion that transposed the kernel is refused.", wrong, expect=1)
    step("A good update replaces the model without a failed request.", "push stronger.onnx --name edges --device local")
    step("And can be undone.", "rollback edges --device local")
    step("The device remembers.", "history edges --device local")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="edgehaul-demo-") as folder:
        os.chdir(folder)
        os.environ.update(EDGEHAUL_HOME=f"{folder}/home", EDGEHAUL_DEVICES=f"{folder}/devices")
        try:
            main()
        finally:
            step("End the agent.", "agent stop --all")
