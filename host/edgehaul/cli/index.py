"""Every command. Its module is imported only when it runs, or when its own help is asked for."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from edgehaul.cli.conversions import skip_needless_conversions
from edgehaul.cli.examples import examples_of
from edgehaul_core.errors import UsageError
from edgehaul_core.suggestions import suggest

# The sections of `deploy --help`, in order. Each command maps to the module in `commands` that defines it, and to the
# first paragraph of its docstring.
COMMANDS_BY_TASK = {
    "Deploy models": {
        "push": ("push", "Compile a model, send it, check it on the device, and serve it."),
        "apply": ("apply", "Make devices run the models that a fleet file lists."),
        "rollouts": ("rollouts", "List this host's rollouts, or show one with its figures."),
        "rollback": ("rollouts", "Serve the release that served before; repeated, go further back."),
    },
    "Manage the models on devices": {
        "list": ("models", "List the models on devices; by default on all."),
        "describe": ("models", "Show a model's inputs and outputs, as the device's runtime reports them."),
        "run": ("models", "Run a model on your samples, or on a generated one."),
        "predict": ("predict", "Show the classes or the boxes that a model finds in pictures."),
        "capture": ("capture", "Save live requests as samples, fit for --inputs and --calibration."),
        "history": ("models", "List the releases that a device keeps of a model."),
        "load": ("models", "Check and serve a model that is unloaded or has failed."),
        "unload": ("models", "Stop serving a model and free its memory; its releases stay."),
        "remove": ("models", "Delete a model and all its releases."),
    },
    "Prepare model files": {
        "inspect": ("files", "Show what a model file is; with a device, as its runtime reports it."),
        "compile": ("files", "Optimize a model, and compare the result with its source."),
        "convert": ("files", "Change a model's opset and nothing else, and compare the result with its source."),
        "toolchain": ("toolchain", "Manage the converters: for PyTorch and Paddle models, ncnn and Rockchip."),
        "example": ("example", "Build an example network."),
    },
    "Measure and tune": {
        "profile": ("profile", "Time a model and its layers on a device, beside whatever serves there."),
        "evaluate": ("predict", "Measure a model's accuracy on labelled pictures, on the device."),
        "sessions": ("profile", "The profiles that this host has stored."),
        "compare": ("compare", "Find the layer at which a device's numbers first leave the source's."),
        "tune": ("tune", "Find the fastest variant of a model that is still right, by measuring on the device."),
    },
    "Distribute through a registry": {
        "publish": (
            "publish",
            "Compile a model, sign it, and upload it to a registry for devices that follow the tag.",
        ),
        "promote": ("publish", "Widen a staged release, cancel it with --percent 0, or copy it to another tag."),
        "key": ("publish", "Print the public key with which devices verify this host's releases."),
        "follow": (
            "follow",
            "Have devices track a registry's tag by themselves; with no address, list what they follow.",
        ),
        "unfollow": ("follow", "Stop tracking a tag, or all of them. The models go on serving."),
    },
    "Monitor and troubleshoot": {
        "status": ("health", "Show how devices are, worst first; by default all."),
        "dashboard": ("dashboard", "Show devices in a browser, live, until Ctrl-C; by default all. It only reads."),
        "logs": ("health", "Show the log of the agent and its workers."),
        "doctor": (
            "doctor",
            "Find the first fault between this host and a device's accelerator, and say how to fix it.",
        ),
        "kernels": ("kernels", "List a runtime's kernels, or the operators of FILE that lack one."),
        "reset": ("health", "End every worker, reset the device, and load the active releases again."),
    },
    "Set up devices and access": {
        "device": ("devices", "Keep the inventory of devices."),
        "agent": ("agent", "Manage the agent that runs on a device."),
        "access": ("access", "Decide who may manage devices over their direct port."),
        "forward": ("access", "Give inference clients a loopback endpoint for one device, until Ctrl-C."),
    },
}
COMMANDS = {name: entry for commands in COMMANDS_BY_TASK.values() for name, entry in commands.items()}
# These commands have so many flags that their help lists them by subject.
_FLAGS_GROUPED = ("push", "publish", "compile")


def module_of(name: str) -> str:
    return f"edgehaul.cli.commands.{COMMANDS[name][0]}"


# Typer takes Click's classes from Click or from its own copy, by version, so they go unnamed here.
class Group(TyperGroup):
    """Suggests a close name for a mistyped command, and prints the help when no command is given."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args and not ctx.resilient_parsing:
            typer.echo(ctx.get_help(), err=True)
            raise typer.Exit(2)
        skip_needless_conversions(self, ctx)
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Print each summary in full; Click would truncate it to one line."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, (one.help or "").partition("\n\n")[0]) for name, one in self.commands.items()])

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.commands and not args[0].startswith("-") and not ctx.resilient_parsing:
            raise UsageError(f"there is no command {args[0]!r}", hint=suggest(args[0], self.commands))
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None:
            skip_needless_conversions(command, ctx)
        return name, command, rest


class LazyGroup(Group):
    """`commands` holds placeholders, which are enough to list, complete and suggest names."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _finish_help(self, "")
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        holder = typer.Typer(rich_markup_mode=self.rich_markup_mode)
        holder.add_typer(import_module(module_of(cmd_name)).app)
        command = typer.main.get_group(holder).commands[cmd_name]
        _finish_help(command, cmd_name)
        if cmd_name in _FLAGS_GROUPED:
            from edgehaul.cli.flags.headings import format_by_heading

            command.format_options = partial(format_by_heading, command)  # type: ignore[method-assign]
        return command

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List the commands by task, with the summaries of all sections in one column."""
        width = max(map(len, COMMANDS))
        for task, commands in COMMANDS_BY_TASK.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])

    def shell_complete(self, ctx: Any, incomplete: str) -> Any:
        stand_ins = TyperGroup(commands=dict(self.commands), params=self.params)
        return stand_ins.shell_complete(typer.Context(stand_ins), incomplete)


def _finish_help(command: Any, path: str) -> None:
    # After \b, a paragraph keeps its lines.
    command.epilog = "\n  ".join(["\b\nExamples:", *examples_of(path)])
    for argument in command.params:
        if argument.param_type_name == "argument" and argument.metavar:
            # Typer would put braces around a name, and more brackets around one that has them.
            argument.get_usage_pieces = lambda _, name=argument.metavar: [name]
    for name, member in getattr(command, "commands", {}).items():
        _finish_help(member, f"{path} {name}")
