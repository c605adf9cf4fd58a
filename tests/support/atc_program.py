"""A stand-in for Huawei's `atc`. It holds its arguments to the vendor's documented rules and writes a synthetic `.om`.

`atc.json` in its toolkit can make it misbehave, and `atc.log` there records each call.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from edgehaul_core.formats import external_paths, read_header
from support.ascend.tables import ROUND_TO_FLOAT16
from support.om_files import write_om

CHOICES = {
    "framework": "5",
    "output": r"[\w./-]+(?<!\.om)",
    "soc_version": "Ascend(310|310B[1-4]|310P[1357]|910B[1-4])",
    "input_format": "NCHW|NHWC|ND",
    "precision_mode": "force_fp16|allow_fp32_to_fp16|allow_mix_precision|must_keep_origin_dtype|force_fp32",
    "precision_mode_v2": "fp16|origin|mixed_float16|mixed_bfloat16|cube_fp16in_fp32out",
    "host_env_os": "linux",
    "host_env_cpu": "aarch64|x86_64",
    "dynamic_batch_size": r"\d+(,\d+){1,99}",
    "dynamic_image_size": r"\d+,\d+(;\d+,\d+){1,99}",
    "dynamic_dims": r"[\d,]+(;[\d,]+){1,99}",
    **dict.fromkeys(("model", "input_shape", "insert_op_conf"), ".+"),
}
GEAR_KINDS = {"dynamic_batch_size": "batch", "dynamic_image_size": "image_size", "dynamic_dims": "dims"}


def require(holds, line):
    if not holds:
        print(f"ATC run failed, Please check the detail log, Try 'atc --help' for more information\n{line}")
        sys.exit(255)


def require_valid(holds, name, value):
    require(holds, f"E10001: Value [{value}] for parameter [--{name}] is invalid.")


def parse(arguments):
    given = {}
    for argument in arguments:
        name, _, value = argument.removeprefix("--").partition("=")
        require_valid(name in CHOICES and name not in given and re.fullmatch(CHOICES[name], value), name, value)
        given[name] = value
    for name in ("model", "framework", "output", "soc_version"):
        require_valid(name in given, name, "")
    for rivals in (set(GEAR_KINDS), {"precision_mode", "precision_mode_v2"}):
        require_valid(len(rivals & set(given)) < 2, min(rivals), "given with its rival")
    for name in {"model", "insert_op_conf"} & set(given):
        require_valid(Path(given[name]).is_file(), name, given[name])
    return given


def shaped(specs, text):
    pairs = (part.rpartition(":") for part in text.split(";") if part)
    shapes = {name: [int(size) for size in sizes.split(",") if size] for name, _, sizes in pairs}
    require_valid(set(shapes) <= {spec.name for spec in specs}, "input_shape", text)
    for spec in specs:
        shape = shapes.get(spec.name, spec.shape)
        fits = len(shape) == len(spec.shape) and all(
            isinstance(size, int) and (own == size or not isinstance(own, int))
            for own, size in zip(spec.shape, shape)  # noqa: B905
        )
        require_valid(fits, "input_shape", text)
        yield replace(spec, shape=tuple(None if size == -1 else size for size in shape))


def gears_of(given, inputs):
    free = [[axis for axis, size in enumerate(spec.shape) if size is None] for spec in inputs if None in spec.shape]
    name = next((name for name in GEAR_KINDS if name in given), None)
    require_valid(bool(name) == bool(free), "input_shape", given.get("input_shape"))
    if name is None:
        return {}
    kind, layout = GEAR_KINDS[name], given.get("input_format", "NCHW")
    gears = [list(map(int, gear.split(","))) for gear in given[name].split("," if kind == "batch" else ";")]
    if kind == "dims":
        suits = layout == "ND" and {len(gear) for gear in gears} == {sum(map(len, free))}
    else:
        suits = all(axes == ([0] if kind == "batch" else [layout.find("H"), layout.find("W")]) for axes in free)
    require_valid(suits, name, given[name])
    return {"gears": gears, "gear_kind": kind}


def main(root, arguments):
    script = json.loads((root / "atc.json").read_text())
    print("ATC start working now, please wait for a moment.", flush=True)
    Path("fusion_result.json").write_text("null")
    Path("kernel_meta").mkdir()
    child = subprocess.Popen(["sleep", "600"]) if script.get("hang") else None
    call = {"arguments": arguments, "folder": str(Path.cwd()), "pids": [os.getpid(), *([child.pid] if child else [])]}
    with (root / "atc.log").open("a") as log:
        log.write(json.dumps({**call, "compilers": os.environ.get("TE_PARALLEL_COMPILER")}) + "\n")
    if child:
        child.wait()
    require(os.environ.get("ASCEND_OPP_PATH"), "E19999: Inner Error! ASCEND_OPP_PATH is not set")
    require("fail" not in script, script.get("fail"))

    given = parse(arguments)
    header = read_header(Path(given["model"]))
    external_paths(Path(given["model"]), header)
    opset = header.opsets["ai.onnx"]
    for operator in header.operators:
        known = opset <= script.get("max_opset", 15) and operator not in script.get("lacks", ())
        require(known, f"E19010: No parser is registered for Op [{operator}_0, optype [ai.onnx::{opset}::{operator}]].")
    inputs = list(shaped(header.inputs, given.get("input_shape", "")))
    gears = gears_of(given, inputs)
    if aipp := "insert_op_conf" in given:
        require_valid("aipp_op" in Path(given["insert_op_conf"]).read_text(), "insert_op_conf", "no aipp_op")
        batch, channels, height, width = inputs[0].shape
        inputs[0] = replace(inputs[0], dtype="uint8", shape=(batch, height, width, channels))
    outputs = [replace(spec, name=f"Node_{index}:0:{spec.name}") for index, spec in enumerate(header.outputs)]
    path = Path(f"{given['output']}{script.get('suffix', '')}.om")
    exact = {"must_keep_origin_dtype", "origin"} & {given.get("precision_mode"), given.get("precision_mode_v2")}
    weights = bytes(script.get("weight_bytes", 64)) if exact else ROUND_TO_FLOAT16
    write_om(path, soc=given["soc_version"], inputs=inputs, outputs=outputs, static_aipp=aipp, weights=weights, **gears)
    if script.get("truncate"):
        os.truncate(path, 300)
    print("ATC run success, welcome to the next use.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
