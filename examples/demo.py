"""VDSR is built, compiled, pushed, checked and run; a wrong model is refused. Everything is removed afterwards.

With --dashboard, a small fleet runs on this machine instead, and the dashboard shows it until Ctrl-C.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

import edgehaul

DEPLOY = Path(sys.executable).with_name("deploy")
SIDE = 24


def step(remark: str, command: str, expect: int = 0) -> None:
    print(f"\n# {remark}\n$ deploy {command}", flush=True)
    code = subprocess.run([DEPLOY, *command.split()], timeout=600).returncode
    if code != expect:
        sys.exit(f"the demo expected exit code {expect} and got {code}")


def deploy_a_model() -> None:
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


def show_a_fleet(port: int) -> None:
    cameras = ["camera-1", "camera-2", "camera-3"]
    for name, group in zip(cameras, ["line-a", "line-a", "line-b"], strict=True):
        step("A device on this machine.", f"device add {name} --group {group}")
    step("And one that simulates an Ascend board.", "device add atlas --group lab --backend ascend-sim")
    step("Start its agent, which has no models.", "list --device atlas")
    build = f"example vdsr --image-width {SIDE} --image-height {SIDE}"
    step("Build VDSR.", f"{build} -o vdsr.onnx")
    step("Push it to the cameras.", "push vdsr.onnx --device camera-1 --device camera-2 --device camera-3")
    step("Build it in float16.", f"{build} --type f16 -o half.onnx")
    step("Roll that out to one line only, so that the lines differ.", "push half.onnx --name vdsr -g line-a --canary 1")
    for name in ("camera-3", "camera-1"):
        step("Profile it.", f"profile vdsr --device {name} --runs 100")
    print(f"\n# Open the address below. Ctrl-C ends it all.\n$ deploy dashboard --port {port}", flush=True)
    with ExitStack() as undo:
        dashboard = undo.enter_context(subprocess.Popen([DEPLOY, "dashboard", "--port", str(port)]))
        undo.callback(dashboard.terminate)
        devices = [undo.enter_context(edgehaul.connect(name, start=False)) for name in cameras]
        while dashboard.poll() is None:
            for device in devices:
                send_a_request(device)
            time.sleep(1)
    sys.exit(dashboard.returncode)


def send_a_request(device: edgehaul.Device) -> None:
    """Gives the charts something to show. The user may have stopped the agent, to see what that looks like."""
    with suppress(edgehaul.EdgehaulError):
        device.run("vdsr", {"x": np.zeros((1, 1, SIDE, SIDE), np.float32)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dashboard", action="store_true", help="show a small local fleet in the dashboard")
    parser.add_argument("--port", type=int, default=0, help="the dashboard's port; by default a free one")
    arguments = parser.parse_args()
    again = shlex.join([sys.executable, str(Path(__file__).absolute()), "--dashboard"])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="edgehaul-demo-") as folder:
        os.chdir(folder)
        os.environ.update(EDGEHAUL_HOME=f"{folder}/home", EDGEHAUL_DEVICES=f"{folder}/devices")
        try:
            if arguments.dashboard:
                show_a_fleet(arguments.port)
            else:
                deploy_a_model()
        finally:
            step("End the agents.", "agent stop --all")
    print(f"\n# To open the dashboard on a small fleet on this machine, run:\n{again}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
