"""Facts about what users write: commands, environment variables, and the keys of device and fleet files."""

import re
from dataclasses import fields
from pathlib import Path

import typer

import edgehaul
from edgehaul.cli import app
from edgehaul.fleet.fleet_file import entry_readers
from edgehaul.fleet.option_keys import rollout_readers
from edgehaul.fleet.rollouts.options import DEFAULT_BATCH, DEFAULT_CANARY
from edgehaul.performance.profiling.options import ProfileOptions
from edgehaul.release.tune_options import CAUTIOUS_SNR_DB
from edgehaul.state.inventory import DeviceConfig, Inventory
from edgehaul_core import comparison, manifest
from edgehaul_core.ascend.atc_options import DEFAULT_PRECISION
from edgehaul_core.metrics import settings
from edgehaul_core.registry import subscription

_WHEN_UNSET = {
    "--run-timeout": manifest.DEFAULT_RUN_TIMEOUT_S,
    "--load-timeout": manifest.DEFAULT_LOAD_TIMEOUT_S,
    "--min-snr-db": comparison.DEFAULT_MIN_SNR_DB,
    "--min-snr-db of a tuning": CAUTIOUS_SNR_DB,
    "--tolerance for float32": comparison.FLOAT32_TOLERANCE,
    "--tolerance for float16": comparison.FLOAT16_TOLERANCE,
    "--precision-mode": DEFAULT_PRECISION,
    "--canary": DEFAULT_CANARY,
    "--batch of a rollout": DEFAULT_BATCH,
    "--interval of a follower": subscription.DEFAULT_INTERVAL_S,
    "--runs of a profile": ProfileOptions().plan().runs,
    "--duration of a profile": ProfileOptions().plan().duration_s,
}
"""The defaults of flags that are declared as None, so that giving one can be told from leaving it out."""


def commands(command=None, words="deploy"):
    """`deploy` and everything under it, each with the words that name it."""
    command = command or typer.main.get_command(app)
    yield words, command
    for name in getattr(command, "commands", ()):
        yield from commands(command.get_command(None, name), f"{words} {name}")


def facts():
    found = {fact for words, command in commands() for fact in command_facts(words, command)}
    found.update(f"{flag}: defaults to {default}" for flag, default in _WHEN_UNSET.items())
    for path in Path(edgehaul.__file__).parent.rglob("*.py"):
        names = re.findall(r'"(EDGEHAUL_[A-Z_]+)"', path.read_text(encoding="utf-8"))
        found.update(f"environment: {name} is read" for name in names)
    return found


def command_facts(words, command):
    yield f"{words}: exists"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            # Callers never write the name, but it shows when two arguments have changed places.
            shown = (parameter.metavar or parameter.name.upper()).strip("[].")
            names = [f"argument {arguments.index(parameter) + 1} ({shown})"]
        else:
            names = [name for name in (*parameter.opts, *parameter.secondary_opts) if name.startswith("--")]
            yield from (f"{words}: {short} means {names[0]}" for short in parameter.opts if short not in names)
        for name in names:
            yield from (f"{words}: {name} {statement}" for statement in _statements(parameter))


def _statements(parameter):
    yield "takes no value" if getattr(parameter, "is_flag", False) else "takes a value"
    if parameter.multiple or parameter.nargs == -1:
        yield "may be repeated"
    if parameter.required:
        yield "is required"
    elif isinstance(parameter.default, str | int | float | Path) and parameter.default is not False:
        yield f"defaults to {parameter.default}"
    if parameter.envvar:
        yield f"is also read from {parameter.envvar}"


def device_keys():
    return {field.name: field.default for field in fields(DeviceConfig) if field.name != "name"}


def fleet_keys():
    """By table."""
    return {"[[model]]": set(entry_readers(Path(), Inventory(Path()))), "[rollout]": set(rollout_readers(Path()))}


def file_facts():
    device = {f"device file: {key} defaults to {default!r}" for key, default in device_keys().items()}
    device.add(f"device file: metrics_interval_s, while unset, is {settings.DEFAULT_INTERVAL_S}")
    return device | {f"fleet file {table}: takes {key}" for table, keys in fleet_keys().items() for key in keys}
