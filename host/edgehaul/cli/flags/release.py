"""The release options that commands take as flags. A command that uses one needs the decorator `with_flags`."""

from pathlib import Path
from typing import Annotated, Any

from edgehaul.cli.flags.options import Flags
from edgehaul.compiler import CompileOptions
from edgehaul.release.keywords import PUSH_FLAGS, TASK_FLAGS, from_flags
from edgehaul.release.options import PushOptions
from edgehaul.release.tune_options import TuneOptions

Push = Annotated[PushOptions, Flags(list(PUSH_FLAGS.values()), from_flags)]
Publish = Annotated[PushOptions, Flags([each for each in PUSH_FLAGS.values() if not each.push_only], from_flags)]
Compile = Annotated[CompileOptions, Flags.of(CompileOptions)]
Task = Annotated[dict[str, Any], Flags(TASK_FLAGS, dict)]
Tune = Annotated[TuneOptions, Flags.of(TuneOptions)]

Params = Annotated[Path | None, Flags.one(PUSH_FLAGS["params"])]
Inputs = Annotated[Path | None, Flags.one(PUSH_FLAGS["inputs"])]
Source = Annotated[Path | None, Flags.one(PUSH_FLAGS["source"])]
Tolerance = Annotated[float | None, Flags.one(PUSH_FLAGS["tolerance"])]
NoCompile = Annotated[bool, Flags.one(PUSH_FLAGS["as_is"])]
InputShapes = Annotated[dict[str, tuple[int, ...]], Flags.one(PUSH_FLAGS["input_shapes"])]
Reconnect = Annotated[float | None, Flags.one(PUSH_FLAGS["reconnect_s"])]
Bwlimit = Annotated[float | None, Flags.one(PUSH_FLAGS["bwlimit_bytes_per_s"])]
