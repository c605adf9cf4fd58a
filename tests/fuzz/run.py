"""Fuzz the parsers and the transfer decoder with atheris, one target at a time. Exits with 1 on a finding."""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")

CAPS = ["-rss_limit_mb=512", "-timeout=5", "-max_len=16384"]
# libFuzzer sees single allocations only under a sanitizer. This limit catches a huge one that is never touched.
DATA_BYTES = 2**30
# On a disk, the store's syncs would take most of the time.
MEMORY = Path("/dev/shm")


def fuzz(name, folder, options):
    """Runs in a process of its own, which libFuzzer ends."""
    import atheris

    with atheris.instrument_imports(include=["edgehaul_core", "edgehaul_agent", "edgehaul.client.ssh"]):
        from edgehaul_core.errors import EdgehaulError
        from fuzz.targets import TARGETS

    def run(content):
        with suppress(EdgehaulError):
            TARGETS[name].run(content, folder)

    resource.setrlimit(resource.RLIMIT_DATA, (DATA_BYTES, DATA_BYTES))
    atheris.Setup([sys.argv[0], *CAPS, "-print_final_stats=1", *options], run)
    atheris.Fuzz()


def main():
    from fuzz.targets import TARGETS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", choices=TARGETS, help="default: each in turn")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one saved finding")
    arguments = parser.parse_args()
    if arguments.seconds < 1:
        parser.error("--seconds must be at least 1")
    failed = []
    for name in [arguments.target] if arguments.target else TARGETS:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory(dir=MEMORY if MEMORY.is_dir() else None) as scratch:
            (folder := Path(scratch, "work")).mkdir()
            (corpus := Path(scratch, "corpus")).mkdir()
            for number, seed in enumerate(TARGETS[name].seeds(folder)):
                (corpus / str(number)).write_bytes(seed)
            options = [
                f"-max_total_time={arguments.seconds}",
                f"-artifact_prefix={tempfile.gettempdir()}/edgehaul-fuzz-{name}-",
                str(arguments.replay or corpus),
            ]
            process = multiprocessing.get_context("spawn").Process(target=fuzz, args=(name, folder, options))
            process.start()
            process.join()
        if process.exitcode:
            failed.append(name)
    sys.exit(f"Findings in: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
