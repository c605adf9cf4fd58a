"""The examples that end each command's help. Those of a group are the first of each of its commands."""

_TAG = "oci://registry.example/models/detector:stable"

# The words after `deploy`: what follows them in each example.
_EXAMPLES = {
    "push": [
        "detector.onnx --device board1",
        "head.om --source head.onnx --device atlas",
        "detector.onnx --group line-a --canary 1 --max-slowdown 10",
    ],
    "predict": ["detector street.jpg --device board1 -o found.jpg"],
    "evaluate": ["detector --data instances_val.json --device board1"],
    "capture": ["detector --device board1 -o samples/ --count 32"],
    "rollouts": ["", "last"],
    "apply": ["fleet.toml --dry-run", "fleet.toml --prune --yes"],
    "publish": [f"detector.onnx {_TAG} --percent 10"],
    "promote": [f"{_TAG} --percent 100"],
    "key": ["> publisher.pem"],
    "follow": [f"{_TAG} --group line-a", "--all"],
    "unfollow": [f"{_TAG} --device board1"],
    "dashboard": ["", "--group line-a --port 8080"],
    "profile": ["detector --device board1 --trace trace.json", "detector.onnx --device board1 --threads 1,2,4"],
    "sessions list": ["--model detector"],
    "sessions show": ["last --html profile.html"],
    "sessions compare": ["1 last --max-slowdown 5"],
    "sessions remove": ["1 2"],
    "compare": ["detector.onnx --device board1 --layers"],
    "tune": ["detector.onnx --inputs photos/ --device board1 -o tuned.onnx"],
    "inspect": ["head.om", "detector.onnx --device board1"],
    "compile": [
        "detector.onnx --target arm -o detector.ort",
        "detector.onnx --quantize static --calibration photos/ -o int8.onnx",
    ],
    "toolchain install": ["torch"],
    "toolchain list": [""],
    "toolchain remove": ["paddle"],
    "convert": ["--model detector.onnx --output opset13.onnx --opset 13"],
    "run": ["detector --device board1 --inputs photo.jpg -o outputs.npz"],
    "list": ["", "--group line-a --json"],
    "describe": ["detector --device board1"],
    "history": ["detector --device board1"],
    "rollback": ["detector --group line-a", "detector --to 3 --device board1"],
    "load": ["detector --device board1"],
    "unload": ["detector --device board1"],
    "remove": ["detector --device board1"],
    "status": ["", "--group line-a --watch"],
    "logs": ["--device board1", "detector --device board1 --lines 20"],
    "reset": ["--device board1"],
    "doctor": ["--device board1", "--device jetson --backend tensorrt", "--device board1 --full -o report.md"],
    "kernels": ["", "detector.onnx --device board1"],
    "forward": ["--device board1 --port 8001", "--device board1 --http-port 8000"],
    "access grant": ["ci -o ci.pem --days 90"],
    "access import": ["ci.pem"],
    "access list": [""],
    "access revoke": ["ci"],
    "access renew": ["--all"],
    "device add": ["pi pi@10.0.0.7 --group line-a", "sim --backend ascend-sim --soc Ascend310B4"],
    "device list": [""],
    "device remove": ["pi"],
    "agent install": ["--all", "--device pi --backend litert"],
    "agent stop": ["--device board1"],
    "agent uninstall": ["--device pi"],
    "agent bundle": ["--machine aarch64 --python 3.11 -o agent.tar.gz"],
    "example vdsr": ["-o vdsr.onnx"],
}


def examples_of(path: str) -> list[str]:
    """Whole command lines for `deploy PATH`, which is a command, a group, or with no words `deploy` itself."""
    if path in _EXAMPLES:
        return [f"deploy {path} {rest}".strip() for rest in _EXAMPLES[path]]
    if not path:
        return [
            "deploy push detector.onnx --device local",
            "deploy run detector --device local --inputs photo.jpg",
            "deploy device add pi pi@10.0.0.7",
        ]
    return [examples_of(member)[0] for member in _EXAMPLES if member.startswith(f"{path} ")]
