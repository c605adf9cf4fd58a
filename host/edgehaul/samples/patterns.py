"""Drawn pictures and synthetic signals, with values from 0 to 1. Models respond to these more than to noise."""

from __future__ import annotations

import string

import numpy as np

from edgehaul_core.tensors import Array

SCENE, TEXT, NOISE = "scene", "text", "noise"
WORDS = (
    "the",
    "model",
    "runs",
    "on",
    "a",
    "small",
    "board",
    "today",
    "EXIT",
    "2048",
    "Platform",
    "North",
    "gate",
    "17",
)

_LETTERS = tuple(string.ascii_lowercase * 2 + string.ascii_uppercase + string.digits + ".,-" + " " * 12)
_ELLIPSES = 120
_HARMONICS = 12
_PERIODS = (40, 160)
"""The range of periods, in audio samples, for the pitch of a voice at 16 kHz."""


def picture(pattern: str, height: int, width: int, random: np.random.Generator) -> Array:
    """Return height x width x 3 values. A scene is ever smaller overlapping ellipses, with a photo's statistics."""
    if pattern == NOISE:
        return random.integers(256, size=(height, width, 3), dtype=np.uint8) / np.float32(255)
    from PIL import Image, ImageDraw, ImageFont

    def colour(low: int, high: int) -> tuple[int, ...]:
        grey = random.integers(low, high)
        return tuple(np.clip(grey + random.integers(-(high - low) // 4, (high - low) // 4, 3), 0, 255).tolist())

    canvas = Image.new("RGB", (width, height), colour(0, 256) if pattern == SCENE else colour(215, 256))
    draw = ImageDraw.Draw(canvas)
    if pattern == SCENE:
        for number in range(_ELLIPSES):
            centre = random.random(2) * (width, height)
            radii = random.uniform(0.5, 1.5, 2) * max(width, height) * 0.4 / (number + 1) ** 0.65
            draw.ellipse([*(centre - radii).tolist(), *(centre + radii).tolist()], fill=colour(0, 256))
    else:
        # A short picture gets one line of text for a recognizer, and a taller one a page for a detector.
        size = max(int(height * 0.7) if height <= 64 else max(height // 10, 20), 4)
        font = ImageFont.load_default(size)
        for top in range(size // 10, max(height - size // 2, size // 10 + 1), size * 8 // 5):
            line = "".join(random.choice(_LETTERS, 4 + 3 * width // size))
            draw.text((int(random.integers(size // 2)), top), line, fill=colour(0, 70), font=font)
    return np.asarray(np.asarray(canvas) / np.float32(255))


def signal(pattern: str, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Return non-picture data. SCENE is a voice-like tone along the last axis, and TEXT is Gaussian noise."""
    if pattern == NOISE or not shape:
        return np.asarray(1 - random.random(shape, np.float32))
    values = random.standard_normal(shape, np.float32)
    if pattern == SCENE and shape[-1] >= _PERIODS[1]:
        time = np.arange(shape[-1], dtype=np.float32)
        phase = 2 * np.pi * time / random.uniform(*_PERIODS, (*shape[:-1], 1)).astype(np.float32)
        values *= 0.1
        for harmonic in range(1, _HARMONICS + 1):
            values += np.sin(harmonic * (phase + 0.2 * np.sin(phase / 9))) * random.uniform(0.3, 1.5) / harmonic**0.7
    return np.clip(0.5 + values / 6, 2**-8, 1)
