"""VDSR is built, compiled, pushed, checked and run; a wrong model is refused. Everything is removed afterwards."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

DEPLOY = Path(sys.executable).with_name("deploy")


def step(remark: str, command: str, expect: int = 0) -> None:
    print(f"\n# {remark}\n$ deploy {command}", flush=True)
    code = subprocess.run([DEPLOY, *command.split()], timeout=600).returncode
    if code != expect:
        sys.exit(f"the demo expected exit code {expect} and got {code}")


def main() -> None:
    step("Build VDSR. Random weights will do to show a deployment.", "example vdsr -o vdsr.onnx")
    step("What is this file?", "inspect vdsr.onnx")
    step("Compile it. A push does this by itself.", "compile vdsr.onnx -o compiled.onnx")
    step("Push it. The device checks its outputs before it serves.", "push vdsr.onnx --device local")
    step("Run it.", "run vdsr --device local")
    step("The same push again sends nothing.", "push vdsr.onnx --device local")
    step("Suppose that a conversion adds one ReLU too many.", "example vdsr --final-relu -o wrong.onnx")
    wrong = "push wrong.onnx --name vdsr --source vdsr.onnx --no-compile --device local"
    step("It loads and runs, but its answers are wrong, so it is refused.", wrong, expect=1)
    step("A conversion to float16 halves the file.", "example vdsr --type f16 -o half.onnx")
    good = "push half.onnx --name vdsr --source vdsr.onnx --no-compile --device local"
    step("It passes the same check, and replaces the model without a failed request.", good)
    step("And can be undone.", "rollback vdsr --device local")
    step("The device remembers.", "history vdsr --device local")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="edgehaul-demo-") as folder:
        os.chdir(folder)
        os.environ.update(EDGEHAUL_HOME=f"{folder}/home", EDGEHAUL_DEVICES=f"{folder}/devices")
        try:
            main()
        finally:
            step("End the agent.", "agent stop --all")
