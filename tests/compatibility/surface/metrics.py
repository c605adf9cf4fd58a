"""Facts about the series, from a made-up device that has them all. A real one has only what its sensors read."""

from prometheus_client.parser import text_string_to_metric_families

from edgehaul_core.messages import LATENCY_BOUNDS_S, Following, Health, ModelStatus, Traffic
from edgehaul_core.metrics.device import LIMITS, DeviceLabels, samples_of
from edgehaul_core.metrics.families import FAMILIES
from edgehaul_core.metrics.text import as_text
from edgehaul_core.telemetry import KINDS, Condition, Hardware, Reading, Telemetry

_WITH_FIXED_VALUES = ("state", "le")


def facts():
    traffic = Traffic(latency_counts=(1,) * (len(LATENCY_BOUNDS_S) + 1))
    health = Health(
        state="degraded",
        reasons=("hot",),
        reason_codes=("hot",),
        models=(
            ModelStatus(
                "net", 1, "digest", "serving", "cpu", "provider", False, "passed", traffic=traffic, input_drift=0.1
            ),
        ),
        disk_free_bytes=1,
        memory_available_bytes=1,
        hardware=Hardware(versions={"runtime": "1"}),
        telemetry=Telemetry(tuple(Reading(kind, "cpu", 1) for kind in KINDS), (Condition("hot", "cpu", "hot"),)),
        following=(Following("address", "current", last_contact_unix_s=1),),
    )
    too_many_groups = tuple(map(str, range(LIMITS["groups"] + 1)))
    samples = samples_of(DeviceLabels("board", too_many_groups, age_s=1, clock_error_s=1), health)
    assert {sample.family for sample in samples} == set(FAMILIES), "give this device what the new series needs"
    found = set()
    for family in text_string_to_metric_families(as_text(samples).decode()):
        for sample in family.samples:
            found.add(f"{sample.name}: belongs to a {family.type}")
            for label, value in sample.labels.items():
                found.add(f"{sample.name}: has the label {label}" + f"={value}" * (label in _WITH_FIXED_VALUES))
    return found
