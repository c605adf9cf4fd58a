"""A sample's bounds under fuzzing. An input is the JSON of their rules."""

import numpy as np

from edgehaul_core.comparison.bounds import read_bounds, write_bounds
from edgehaul_core.tensor_bytes import write_npz


def read(content, folder):
    write_npz(path := folder / "bounds.npz", {"rules": np.array(content.decode(errors="replace")), "rms.0": np.ones(3)})
    bounds = read_bounds(path)
    write_bounds(path, bounds)
    assert read_bounds(path).keys() == bounds.keys()


def seeds(folder):
    return [b'{"y": {}}', b'{"boxes": {"list_axis": 1, "tie": 0.05, "strays": 2}, "count": {"counts": true}}']
