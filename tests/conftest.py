import os
from pathlib import Path

import pytest

import edgehaul_core  # noqa: F401  Switches ONNX Runtime's telemetry off before any test imports it.

DATA = Path(os.environ.get("EDGEHAUL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def data():
    """The folder of third-party models, which are read in place."""
    if not DATA.is_dir():
        pytest.skip(f"the third-party models are not at {DATA}; set EDGEHAUL_TEST_DATA")
    return DATA
