"""What the host and the agent both need. Runs on Python 3.9 and later."""

import os

__version__ = "0.2.0"

# ONNX Runtime reads this once, on import, and every Edgehaul process imports this package first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
