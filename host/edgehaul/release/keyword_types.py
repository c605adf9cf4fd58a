"""The keywords of a push, for type checkers. Do not edit: `make reference` writes this file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from edgehaul.common.paths import StrPath
from edgehaul.compiler import CompileOptions
from edgehaul.release.tune_options import TuneOptions
from edgehaul.samples import ImageOptions, Samples


class ReleaseKeywords(TypedDict, total=False):
    name: str | None
    backend: str | None
    attach: Sequence[StrPath]
    inputs: Samples | None
    expected: Samples | None
    source: StrPath | None
    tolerance: float | None
    images: ImageOptions
    task: str | None
    labels: StrPath | None
    boxes: str | None
    min_score: float | None
    nms_iou: float | None
    allow_breaking: bool
    shadow_s: float | None
    min_agreement: float | None
    probation_s: float | None
    check: bool
    require_check: bool
    threads: int | None
    concurrency: int | None
    max_batch: int | None
    fp16: bool | None
    fast_math: bool | None
    tuner: str | None
    run_timeout_s: float | None
    load_timeout_s: float | None
    tuner_file: StrPath | None
    params: StrPath | None
    compile: bool | CompileOptions


class PushKeywords(ReleaseKeywords, total=False):
    data: StrPath | None
    min_accuracy: float | None
    max_accuracy_drop: float | None
    tune: bool | TuneOptions
    bwlimit_bytes_per_s: float | None
    reconnect_s: float | None
    keys: Sequence[StrPath]
    plain_http: bool
    registry_ca: StrPath | None


class TaskKeywords(TypedDict, total=False):
    task: str | None
    labels: StrPath | None
    boxes: str | None
    min_score: float | None
    nms_iou: float | None
    data: StrPath | None
    min_accuracy: float | None
    max_accuracy_drop: float | None
