"""A stand-in for Huawei's `atc`. It holds its arguments to the rules in GraphEngine's source, and writes a synthetic
`.om`. It knows only the flags that Edgehaul may pass, and prints errors in the form of CANN's error manager.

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
    "output": r"[\w./-]*[\w.-]",
    "soc_version": "Ascend(310|310B[1-4]|310P[1357]|910[AB]|910Pro[AB]|910PremiumA|910B([1-4]|2C|4-1)|950(DT|PR)_9...)",
    "input_format": "NCHW|NCDHW|ND",  # NHWC is for TensorFlow's models only.
    "precision_mode": "force_fp(16|32)|cube_fp16in_fp32out|allow_mix_precision(_fp16|_bf16)?|allow_fp32_to_(fp16|bf16)"
    "|must_keep_origin_dtype",
    "precision_mode_v2": "fp16|origin|cube_fp16in_fp32out|mixed_b?float16|(cube|mixed)_hif8",
    "host_env_os": "linux",
    "host_env_cpu": "aarch64|x86_64",
    "dynamic_batch_size": r"\d+(,\d+)*,?",
    "dynamic_image_size": r"\d+,\d+(;\d+,\d+)*;?",
    "dynamic_dims": r"\d+([,;]\d+)*;?",
    **dict.fromkeys(("model", "input_shape", "insert_op_conf"), ".+"),
}
GEAR_KINDS = {"dynamic_batch_size": "batch", "dynamic_image_size": "image_size", "dynamic_dims": "dims"}
CHIPS_WITH = {"bf16|bfloat16": r"Ascend(310B|910B\d|950)", "hif8": "Ascend950"}
KEEP_FLOAT32 = {"must_keep_origin_dtype", "origin", "force_fp32", "cube_fp16in_fp32out"}


def fail(lines):
    print(f"ATC run failed, Please check the detail log, Try 'atc --help' for more information\n{lines}")
    sys.exit(255)


def require(holds, code, text, title="Invalid_Argument"):
    if not holds:
        fail(f"[PID: {os.getpid()}] 2026-07-24-14:53:34.118.204 {title}({code}): {text}\n        Solution: none")


def require_valid(holds, name, value):
    require(holds, "E10001", f"Value {value} for parameter --{name} is invalid.")


def parse(arguments):
    given = {}
    for argument in arguments:
        name, _, value = argument.removeprefix("--").partition("=")
        if name not in CHOICES or name in given:
            fail(f"the flag {name} is unknown or repeated")
        require_valid(re.fullmatch(CHOICES[name], value), name, value)
        given[name] = value
    for name in ("model", "framework", "output", "soc_version"):
        require(name in given, "E10054", f"--{name} is required.")
    require(len(set(GEAR_KINDS) & set(given)) < 2, "E10009", "Only one kind of gear may be given.")
    require(not {"precision_mode", "precision_mode_v2"} <= set(given), "E10056", "Only one mode may be given.")
    require_valid(not {"insert_op_conf", "dynamic_dims"} <= set(given), "insert_op_conf", "beside --dynamic_dims")
    for name in {"model", "insert_op_conf"} & set(given):
        require_valid(Path(given[name]).is_file(), name, given[name])
    for number_type, chips in CHIPS_WITH.items():
        lacked = re.search(number_type, mode_of(given)) and not re.match(chips, given["soc_version"])
        require_valid(not lacked, "precision_mode", f"{mode_of(given)} on {given['soc_version']}")
    return given


def mode_of(given):
    return given.get("precision_mode") or given.get("precision_mode_v2") or "force_fp16"


def shapes_in(given):
    """By name, in the order given. A name may hold colons, and loses the spaces around it."""
    text, shapes = given.get("input_shape", ""), {}
    # atc searches the whole text, names included, for the marks of a range.
    if set(GEAR_KINDS) & set(given):
        require(text, "E10004", "Gears need --input_shape.")
        require("~" not in text, "E10040", "Gears exclude ranges in --input_shape.")
    elif "~" in text or "-1" in text:
        fail("atc would build this model with shape ranges, which the stand-in cannot")
    for part in text.split(";") if text else ():
        name, colon, sizes = part.rpartition(":")
        require(colon and re.fullmatch(r"(-?\d+(,-?\d+)*)?", sizes), "E10002", f"{part} is not name:sizes.")
        shapes[name.strip()] = [int(size) for size in sizes.split(",") if size]
        require(all(size > 0 or size == -1 for size in shapes[name.strip()]), "E10011", f"{part} has a bad size.")
    return shapes


def shaped(specs, shapes, geared):
    for name in shapes:
        require(name in {spec.name for spec in specs}, "E10016", f"The model has no input {name}.")
    for spec in specs:
        require_valid(spec.name in shapes or not geared, "input_shape", f"without {spec.name}")
        shape = shapes.get(spec.name, spec.shape)
        fits = len(shape) == len(spec.shape) and all(
            isinstance(size, int) and (own == size or not isinstance(own, int))
            for own, size in zip(spec.shape, shape)  # noqa: B905
        )
        require_valid(fits, "input_shape", shape)
        yield replace(spec, shape=tuple(None if size == -1 else size for size in shape))


def gears_of(given, shapes):
    name = next((name for name in GEAR_KINDS if name in given), None)
    if name is None:
        return {}
    kind, layout = GEAR_KINDS[name], given.get("input_format", "NCHW")
    gears = [
        list(map(int, gear.split(","))) for gear in given[name].rstrip(",;").split("," if kind == "batch" else ";")
    ]
    geared = [shape for shape in shapes.values() if -1 in shape]
    if kind == "batch":
        require(all(shapes.values()), "E10012", "Batch gears exclude a scalar in --input_shape.")
        require(geared, "E10031", "No input has a batch of -1.")
        require(all(-1 not in shape[1:] for shape in geared), "E10018", "Only the batch may be -1.")
    elif kind == "image_size":
        require(layout == "NCHW", "E10003", f"Image gears exclude the format {layout}.")
        only_sides = all(shape[2:] == [-1, -1] and -1 not in shape[:2] for shape in geared)
        require(geared and only_sides, "E10019", "Only the height and the width may be -1.")
    else:
        require_valid(layout == "ND", "input_format", layout)
        count = sum(shape.count(-1) for shape in geared)
        require({len(gear) for gear in gears} == {count}, "E10003", f"Each gear needs {count} sizes.")
    require(len(gears) >= 2, "E10035", "Too few gears.")
    require(len(gears) <= 100, "E10036", "Too many gears.")
    require(len(set(map(tuple, gears))) == len(gears), "E10039", "A gear is repeated.")
    return {"gears": gears, "gear_kind": kind}


def require_parsable(header, script, mode):
    require(len(header.opsets) == 1, "E16005", "The model imports several domains.", "Invalid_Argument_ONNX_Model_Data")
    opset = header.opsets["ai.onnx"]
    for operator in header.operators:
        known = opset <= script.get("max_opset", 15) and operator not in script.get("lacks", ())
        text = f"No operator plugin is registered for Op: {operator}_0, optype: ai.onnx::{opset}::{operator}."
        require(known, "E13010", text, "Not_Supported_Operator")
        text = f"No supported Ops kernel and engine are found for [{operator}_0], optype [{operator}]."
        require(mode not in script.get("no_kernel_in", ()), "EZ3003", text, "Unsupported_Operator")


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
    require(os.environ.get("ASCEND_OPP_PATH"), "E19999", "ASCEND_OPP_PATH is not set", "")
    if "fail" in script:
        fail(script["fail"])

    given = parse(arguments)
    shapes, mode = shapes_in(given), mode_of(given)
    gears = gears_of(given, shapes)
    header = read_header(Path(given["model"]))
    external_paths(Path(given["model"]), header)
    require_parsable(header, script, mode)
    inputs = list(shaped(header.inputs, shapes, bool(gears)))
    if aipp := "insert_op_conf" in given:
        require("aipp_op" in Path(given["insert_op_conf"]).read_text(), "E10052", "The file has no aipp_op.")
        batch, channels, height, width = inputs[0].shape
        inputs[0] = replace(inputs[0], dtype="uint8", shape=(batch, height, width, channels))
    outputs = [replace(spec, name=f"Node_{index}:0:{spec.name}") for index, spec in enumerate(header.outputs)]
    path = Path(f"{given['output']}{script.get('suffix', '')}.om")
    weights = bytes(script.get("weight_bytes", 64)) if mode in KEEP_FLOAT32 else ROUND_TO_FLOAT16
    weights += f"<{mode}>".encode() * script.get("mark_mode", False)
    write_om(path, soc=given["soc_version"], inputs=inputs, outputs=outputs, static_aipp=aipp, weights=weights, **gears)
    if script.get("truncate"):
        os.truncate(path, 300)
    print("ATC run success, welcome to the next use.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
