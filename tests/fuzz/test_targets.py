"""The fuzzing targets, without the fuzzer."""

import random

import pytest

from edgehaul_core.errors import EdgehaulError
from fuzz.targets import TARGETS

MUTATIONS = 24


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_are_accepted_and_their_mutations_at_worst_refused(name, tmp_path):
    target, generator, refused = TARGETS[name], random.Random(0), 0
    seeds = list(target.seeds(tmp_path))
    for seed in seeds:
        target.run(seed, tmp_path)
    for _ in range(MUTATIONS):
        content = bytearray(generator.choice(seeds))
        for _ in range(3):
            content[generator.randrange(len(content))] = generator.randrange(256)
        try:
            target.run(bytes(content), tmp_path)
        except EdgehaulError:
            refused += 1
    assert refused
