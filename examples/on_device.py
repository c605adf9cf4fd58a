"""Call a model from an application on the device: `python3 on_device.py MODEL`."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import edgehaul_client

REQUESTS = 100


def main(model):
    with edgehaul_client.connect() as agent:
        # A real application has a camera frame here. This one sends ones, with a size of 1 for each free dimension.
        inputs = {
            spec["name"]: np.ones([size if isinstance(size, int) else 1 for size in spec["shape"] or []], spec["dtype"])
            for spec in agent.describe(model)["inputs"]
        }
        outputs = agent.run(model, inputs)
        for name, array in outputs.items():
            print(f"version {outputs.version} gave {name}: {array.dtype} {array.shape}, mean {array.mean():g}")

        # Threads share the one client.
        started = time.perf_counter()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: agent.run(model, inputs), range(REQUESTS)))
        print(f"{REQUESTS / (time.perf_counter() - started):.0f} requests a second from four threads")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except edgehaul_client.Error as error:
        sys.exit(str(error))
