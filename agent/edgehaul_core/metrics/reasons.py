"""The codes for why a device is degraded. Labels carry these few codes, never the free-text reasons."""

from __future__ import annotations

from edgehaul_core import telemetry as t

MODEL_FAILED, MODEL_RESTARTING, WORKERS_LOST = "model_failed", "model_restarting", "workers_lost"
ACCELERATOR_LOST, PORT_CLOSED, FOLLOWING = "accelerator_lost", "port_closed", "following"
DISK_LOW, STORE_DAMAGED = "disk_low", "store_damaged"
REQUESTS_FAILING, NAN_ANSWERS = "requests_failing", "nan_answers"
INPUT_DRIFT, ROLLED_BACK = "input_drift", "rolled_back"
CLOCK_WRONG, CERTIFICATE_ENDING = "clock_wrong", "certificate_ending"
REASONS = {
    MODEL_FAILED: "a model cannot load",
    MODEL_RESTARTING: "a model is restarting",
    WORKERS_LOST: "a model keeps losing its workers",
    REQUESTS_FAILING: "a model fails or rejects most of its live requests",
    NAN_ANSWERS: "a model answers live requests with NaN",
    INPUT_DRIFT: "a model's live inputs are unlike its release's real samples",
    ROLLED_BACK: "the device rolled back a release that failed its probation",
    ACCELERATOR_LOST: "a model has lost its accelerator",
    PORT_CLOSED: "a port cannot be opened",
    FOLLOWING: "a followed release was not taken, or its registry has long been silent",
    DISK_LOW: "the disk is nearly full",
    CLOCK_WRONG: "the device's clock is wrong",
    CERTIFICATE_ENDING: "the device's certificate ends soon",
    STORE_DAMAGED: "the store is damaged, or cannot be saved",
    t.THROTTLED: "a part is throttled",
    t.UNDER_VOLTAGE: "the supply voltage is low",
    t.HOT: "a part is too hot",
    t.FAULT: "a part reports a fault",
}
"""Each code, and what it means."""
