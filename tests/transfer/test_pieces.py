import tracemalloc

import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from edgehaul.client.transfer.plan import PIECE_BYTES, Copy, plan
from edgehaul.client.transfer.weight_matching import Pair, Span
from edgehaul_core.errors import DamagedFileError
from edgehaul_core.transfer import pieces
from edgehaul_core.transfer.pieces import HEAD, Coding, Piece

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(0, 0.05, 100_000).astype("<f4")
SOURCE = "ab" * 32


def decoded(encoded, base=None):
    piece = Piece.unpack(encoded[: HEAD.size])
    assert len(encoded) == HEAD.size + piece.payload_bytes
    return pieces.decode(piece, encoded[HEAD.size :], base if piece.has_source else None)


@given(st.binary(min_size=1, max_size=40), st.integers(1, 500), st.binary(max_size=7))
def test_any_bytes_come_back(pattern, repeats, tail):
    assert decoded(pieces.compressed(data := pattern * repeats + tail)) == data


@given(st.sampled_from(pieces.WIDTHS), st.binary(min_size=16, max_size=16))
def test_any_difference_comes_back_bit_for_bit(width, pair):
    base, data = pair[:8] * 100, pair[8:] * 100
    encoded = pieces.difference(data, base, width, SOURCE, 0)
    assert (encoded[0], decoded(encoded, base)) == (Coding.DIFFERENCE, data)


@pytest.mark.parametrize("skew", range(4))
def test_weights_shrink_more_by_planes_than_by_zstd_wherever_they_start(skew):
    data = WEIGHTS.tobytes()[skew:]
    encoded = pieces.compressed(data)
    assert len(encoded) < 0.93 * len(zstandard.compress(data)) and decoded(encoded) == data


def test_incompressible_bytes_pass_through():
    assert pieces.compressed(data := RANDOM.bytes(100_000)) == pieces.plain(data)


@pytest.mark.parametrize("declares_size", [True, False])
def test_a_frame_that_would_swell_is_refused_unopened(declares_size):
    bomb = zstandard.ZstdCompressor(write_content_size=declares_size).compress(bytes(50_000_000))
    tracemalloc.start()
    with pytest.raises(DamagedFileError, match="does not hold the 4096 bytes"):
        pieces.decode(Piece(Coding.PLANES, 4096, len(bomb)), bomb, None)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1_000_000


def test_a_piece_past_the_limit_is_refused_by_its_head():
    with pytest.raises(DamagedFileError, match="the limit is 1048576"):
        Piece.unpack(Piece(Coding.PLANES, 2**20 + 1, 10).pack())


@given(st.data())
def test_a_plan_covers_each_byte_once_and_keeps_elements_whole(data):
    size = 3 * PIECE_BYTES + 5

    def ranges():
        edges = sorted(data.draw(st.sets(st.integers(0, size), max_size=8)))
        return [(start, end - start) for start, end in zip(edges[::2], edges[1::2], strict=False)]

    file, old = Span("new", None, 0, size), Span("old", None, 7, size)
    copies = [Copy(start, length, "stored", start + 3) for start, length in ranges()]
    pairs = [Pair(file, old, 4).part(start, length // 4 * 4) for start, length in ranges()]
    reached = data.draw(st.integers(0, size))
    for piece in plan(file, reached, copies, pairs):
        span = piece.new if isinstance(piece, Pair) else piece
        assert span.offset == reached and 0 < span.size_bytes <= PIECE_BYTES
        if isinstance(piece, Pair):
            assert (piece.old.offset, span.size_bytes % 4) == (reached + 7, 0)
            assert (reached - max(pair.new.offset for pair in pairs if pair.new.offset <= reached)) % 4 == 0
        assert not isinstance(piece, Copy) or piece.source_offset == reached + 3
        reached += span.size_bytes
    assert reached == size
