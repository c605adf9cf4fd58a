"""Runs a test's code at the start of each agent or worker; see `Board.inject`."""

import os
from pathlib import Path

arguments = Path("/proc/self/cmdline").read_bytes().split(b"\0")
role = "worker" if b"edgehaul_agent.worker" in arguments else "agent" if b"serve" in arguments else "other"
script = Path(os.environ["EDGEHAUL_TEST_FAULTS"], f"{role}.py")
if script.exists():
    exec(script.read_text(), {})
