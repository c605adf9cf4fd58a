"""Facts about the words that options take and answers give, which no signature shows."""

from edgehaul.compiler.options import LAYOUTS, QUANTIZATIONS, RANGES
from edgehaul.compiler.targets import TARGET_NAMES
from edgehaul.fleet import plan
from edgehaul.fleet.monitoring.snapshot import WORST_FIRST
from edgehaul.fleet.rollouts import records as r
from edgehaul.performance.tuning import report as tuning
from edgehaul_core.ascend.atc_options import PRECISION_MODES
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.manifest import TUNERS
from edgehaul_core.messages import FOLLOWING_STATES, PASSED, SKIPPED
from edgehaul_core.metrics.device import DEVICE_STATES, MODEL_STATES
from edgehaul_core.metrics.reasons import REASONS

_VALUES = {
    "a back end": BACKENDS,
    "a target": TARGET_NAMES,
    "a method of quantization": QUANTIZATIONS,
    "a calibration range": RANGES,
    "a layout": LAYOUTS,
    "a precision mode": PRECISION_MODES,
    "a tuner level": TUNERS,
    "a reason code": REASONS,
    "a model's state": MODEL_STATES,
    "a check's status": (PASSED, SKIPPED),
    "a device's state": DEVICE_STATES,
    "a watched device's state": WORST_FIRST,
    "a follower's state": FOLLOWING_STATES,
    "a rollout's state": (r.RUNNING, r.RETURNING, *r.COMPLETED, r.STOPPED, r.INTERRUPTED),
    "a step's stage": (r.PREFLIGHT, r.CANARY),
    "a step's state": (
        *(r.WAITING, r.PUSHING, r.SOAKING, r.DONE, r.UNCHANGED),
        *(r.PENDING, r.FAILED, r.RETURNING, r.RETURNED),
    ),
    "a plan's action": (*plan.PUSHES, plan.UNCHANGED, plan.PENDING, plan.REMOVE, plan.UNLISTED),
    "a candidate's verdict": (
        *(tuning.CHOSEN, tuning.BEATEN, tuning.NOT_CLEARLY_FASTER),
        *(tuning.OVER_BUDGET, tuning.FAILED),
    ),
}


def facts():
    return {f"{subject}: may be {value}" for subject, values in _VALUES.items() for value in values}
