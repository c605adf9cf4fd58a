"""The headings under which `push`, `publish` and `compile` list their flags in `--help`."""

from __future__ import annotations

from typing import Any

# In the order of the help. A flag that is missing here is listed last, under "Other options".
FLAGS_BY_HEADING = {
    "Devices": "--device --group --all --bwlimit",
    "Model": "--output --name --backend --params",
    "Output check": "--inputs --expected --source --tolerance --no-check --require-check",
    "Image samples": "--mean --std --bgr",
    "Compilation": "--no-compile --target --opset --input-shape --layout --train-model --record-tailoring-info",
    "Quantization": "--quantize --prefer-int8 --min-snr-db --calibration --calibration-ranges --calibration-percentile "
    "--weight-bits --min-weight-size --min-weight-channels",
    "Ascend compiler (atc)": "--soc --precision-mode --dynamic-batch-size --dynamic-image-size --dynamic-dims --aipp "
    "--atc-timeout",
    "Runtime": "--threads --fp16 --fast-math --tuner --tuner-file --run-timeout --load-timeout",
    "Tuning": "--tune --min-cosine --min-top1 --time-limit --max-candidates",
    "Rollout": "--canary --batch --max-slowdown --soak --max-unreachable --percent",
    "Registry": "--key --signing-key --plain-http --registry-ca",
    "General": "--json --help",
}
_OTHER = "Other options"
_HEADING_OF_FLAG = {flag: heading for heading, flags in FLAGS_BY_HEADING.items() for flag in flags.split()}


def format_by_heading(command: Any, ctx: Any, formatter: Any) -> None:
    """Write the command's arguments, then its flags in one section for each heading that has any."""
    sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in ("Arguments", *FLAGS_BY_HEADING, _OTHER)}
    for parameter in command.get_params(ctx):
        if row := parameter.get_help_record(ctx):
            sections[_heading_of(parameter)].append(row)
    for heading, rows in sections.items():
        if rows:
            with formatter.section(heading):
                formatter.write_dl(rows)


def _heading_of(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return "Arguments"
    return next((_HEADING_OF_FLAG[flag] for flag in parameter.opts if flag in _HEADING_OF_FLAG), _OTHER)
