"""Rockchip's toolkit on this host, set to one chip."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass
from pathlib import Path

from edgehaul.state.home import Home
from edgehaul.toolchains.environment import ToolchainEnvironment
from edgehaul.toolchains.specs import RKNN
from edgehaul_core.errors import CompileError, TimedOutError, UsageError
from edgehaul_core.rockchip.chips import CHIP_PATTERN, runs_on
from edgehaul_core.rockchip.toolkit_job import PROGRAM, TIMEOUT_S, ToolkitJob, cause_in
from edgehaul_core.rockchip.versions import TOOLKIT_VERSION
from edgehaul_core.text import printable

_NO_NPU_KERNEL = re.compile(r"No lowering found for: .*, node type = (\w+)")


@dataclass(frozen=True)
class RockchipToolkit:
    soc: str
    home: Home

    @classmethod
    def for_chip(cls, asked: str | None, found: str | None, home: Home) -> RockchipToolkit:
        """`asked` is the chip of `--soc`, and `found` the device's."""
        if asked and found and not runs_on(asked, found):
            raise UsageError(f"--soc is {asked}, and the device's chip is {found}", hint="Leave --soc out.")
        soc = found or asked
        if not soc or not re.fullmatch(CHIP_PATTERN, soc.lower()):
            raise UsageError(
                f"{printable(soc)!r:.80} is not one of Rockchip's chips" if soc else "rknn-toolkit2 must know the chip",
                hint="Give --soc, such as rk3588, or a device that names its chip.",
            )
        return cls(soc, home)

    def __str__(self) -> str:
        return f"rknn-toolkit2 {TOOLKIT_VERSION}"

    def run(self, job: ToolkitJob, folder: Path) -> tuple[str, ...]:
        """Do the job in the scratch `folder`, and return warnings."""
        job.write(folder)
        overdue = TimedOutError(f"{self} took over {TIMEOUT_S:g} s", hint="Give fewer samples, or a smaller model.")
        with ToolchainEnvironment(RKNN, self.home).run("python", "-I", PROGRAM, folder=folder) as process:
            lines = process.lines(time.monotonic() + TIMEOUT_S, overdue)
            operators = sorted({name for line in lines for name in _NO_NPU_KERNEL.findall(line)})
        if not process.succeeded:
            raise CompileError(
                f"{self} cannot build the model for the {self.soc}: {cause_in(process.log) or process.last_words()}",
                hint="Change the chip, operator or type that this names, or serve the model with --backend cpu.",
            )
        warning = (
            f"the NPU has no kernel for {', '.join(operators)}; "
            "the device's runtime computes that on the CPU if it can, and otherwise refuses the model"
        )
        return (warning,) if operators else ()
