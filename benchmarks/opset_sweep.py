"""Convert ONNX's operator test cases with Edgehaul and with onnx.version_converter, and count the outcomes.

Exits with 1 if Edgehaul gives a wrong or invalid model, or, downward, under 1.3 times as many right ones.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import node_cases
from support.node_cases import INVALID, NOT_RUN, REFUSED, RIGHT, RUNTIME, WRONG

OUTCOMES = (RIGHT, WRONG, INVALID, RUNTIME, NOT_RUN, REFUSED)
CONVERTERS = {"Edgehaul": node_cases.with_edgehaul, "version_converter": node_cases.with_version_converter}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("opsets", nargs="*", type=int, default=[13, 11])
    parser.add_argument("--upward", action="store_true", help="convert the older cases, not the newer ones")
    parser.add_argument("--names", action="store_true", help="list Edgehaul's cases that are not right or refused")
    arguments = parser.parse_args()
    print("| opset | cases | converter |", " | ".join(OUTCOMES), "|")
    passed = True
    for opset in arguments.opsets:
        cases = node_cases.cases_for(opset, arguments.upward)
        results = {name: defaultdict(list) for name in CONVERTERS}
        for name, convert in CONVERTERS.items():
            for case in cases:
                results[name][node_cases.judge(case, convert(case.model, opset))].append(case.name)
            counts = " | ".join(str(len(results[name][outcome])) for outcome in OUTCOMES)
            print(f"| {opset} | {len(cases)} | {name} | {counts} |", flush=True)
        ours, theirs = results.values()
        if arguments.names:
            for outcome in (WRONG, INVALID, RUNTIME, NOT_RUN):
                print(f"{outcome}:", *ours[outcome], file=sys.stderr)
        enough = arguments.upward or len(ours[RIGHT]) >= 1.3 * len(theirs[RIGHT])
        passed = passed and enough and not ours[WRONG] and not ours[INVALID]
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
