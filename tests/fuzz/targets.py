"""What is fuzzed. `run` returns or raises an EdgehaulError; anything else is a finding. It accepts every seed."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fuzz import (
    bounds_target,
    channel_target,
    converter_targets,
    grpc_target,
    header_targets,
    http_target,
    manifest_target,
    registry_target,
    ssh_targets,
    transfer_target,
    vision_targets,
)


class Target(NamedTuple):
    """Both functions take a scratch folder, which is the same one."""

    run: Callable[[bytes, Path], None]
    seeds: Callable[[Path], Iterable[bytes]]


TARGETS = {
    "manifest": Target(manifest_target.read, manifest_target.seeds),
    "bounds": Target(bounds_target.read, bounds_target.seeds),
    "channel": Target(channel_target.receive, channel_target.seeds),
    "http": Target(http_target.respond, http_target.seeds),
    "grpc": Target(grpc_target.read, grpc_target.seeds),
    "picture": Target(vision_targets.picture, vision_targets.picture_seeds),
    "labels": Target(vision_targets.labels, vision_targets.labels_seeds),
    "stated": Target(vision_targets.stated, vision_targets.stated_seeds),
    "stored": Target(vision_targets.stored, vision_targets.stored_seeds),
    "coco": Target(vision_targets.coco, vision_targets.coco_seeds),
    "transfer": Target(transfer_target.receive, transfer_target.seeds),
    "registry-error": Target(registry_target.explain, registry_target.seeds),
    "ssh-settings": Target(ssh_targets.settings, ssh_targets.settings_seeds),
    "ssh-known-hosts": Target(ssh_targets.known_hosts, ssh_targets.known_hosts_seeds),
    "ssh-key": Target(ssh_targets.key, ssh_targets.key_seeds),
    "ssh-certificate": Target(ssh_targets.certificate, ssh_targets.certificate_seeds),
    "pt2": Target(converter_targets.archive, converter_targets.archive_seeds),
    "paddle": Target(converter_targets.paddle, converter_targets.paddle_seeds),
    "onnx": Target(partial(header_targets.read, "onnx"), header_targets.onnx_seeds),
    "ncnn": Target(partial(header_targets.read, "ncnn"), header_targets.ncnn_seeds),
    "om": Target(partial(header_targets.read, "om"), header_targets.om_seeds),
    "ort": Target(partial(header_targets.read, "ort"), header_targets.ort_seeds),
    "rknn": Target(partial(header_targets.read, "rknn"), header_targets.rknn_seeds),
    "tflite": Target(partial(header_targets.read, "tflite"), header_targets.tflite_seeds),
}
