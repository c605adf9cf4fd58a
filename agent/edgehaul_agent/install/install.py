"""Installs or upgrades the Edgehaul agent for this user: `python3 install.py [--no-start]`.

In a bundle, this file lies beside the folders `code` and `libraries`.
"""

import argparse
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description="Install or upgrade the Edgehaul agent for this user.")
    parser.add_argument("--no-start", action="store_true", help="for a system image: make no identity yet")
    parser.add_argument("--json", action="store_true", help="answer in JSON")
    arguments = parser.parse_args()
    bundle = Path(__file__).resolve().parent
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(bundle / "code"))

    from edgehaul_agent.install.installation import Installation
    from edgehaul_core.endpoint import print_answer
    from edgehaul_core.errors import EdgehaulError, as_expected, error_to_data

    try:
        service = Installation.of_this_user().install(bundle, start=not arguments.no_start)
    except (EdgehaulError, OSError) as failure:
        if arguments.json:
            print_answer({"error": error_to_data(as_expected(failure))})
        sys.exit(f"error: {as_expected(failure)}")
    if arguments.json:
        print_answer({"service": service.kind, "survives_reboot": service.survives_reboot, "note": service.note})
    else:
        print(f"The agent is installed; {service.note}.")


if __name__ == "__main__":
    main()
