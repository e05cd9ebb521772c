import struct

import numpy as np
import pytest

import hushgrad as hg
from support.readers.secure import Reader, part_lengths
from support.word_sums import Run

MODELS = {
    "tiny": [(3, 10)],
    "small": [(100,), (0, 4), ()],
    "layers": [(200, 784), (200,), (1, 10, 20, 10), (10,)],
    "smooth": [(150, 1100), (10, 200)],
    "many tensors": [(20,)] * 300,
}


@pytest.mark.parametrize("shapes", MODELS.values(), ids=list(MODELS))
@pytest.mark.parametrize(
    ("bits", "members", "exact"),
    [(0.01, 2, 0), (0.09, 10, 0), (0.3, 3, 20), (3, 100, 2), (8, 4, 0), (32, 2, 7)],
)
def test_a_reader_written_from_the_page_finds_the_same_mean(shapes, bits, members, exact):
    rng = np.random.default_rng(0)
    update = [np.asarray(rng.standard_normal(shape), np.float32) for shape in [*shapes, exact]]
    if shapes == MODELS["smooth"]:
        update[0] = update[0].cumsum(axis=0).cumsum(axis=1) / 400
    run = Run(hg.Secure(bits), update, members, quorum=2, exact=[len(shapes)])
    for _ in range(3):
        seed = rng.bytes(32)
        scheme, reader = run.scheme(seed), Reader(shapes, exact, bits, members, 2, seed, run.parameters)
        assert list(scheme.lanes) == reader.lanes
        words = run.encode(scheme, 0, update, 2.5)
        total, weight = scheme.decode(words, 1)
        assert total.any()
        np.testing.assert_allclose(reader.mean(words), total / weight, atol=1e-5)
        run.parameters = scheme.next_parameters(words, 1)


def test_a_later_round_with_factors_and_no_plan_is_read_as_release_0_2_0_wrote_it():
    rng, shapes = np.random.default_rng(0), MODELS["layers"]
    update = [rng.standard_normal(shape, np.float32) for shape in shapes]
    pieces = Reader(shapes, 0, 0.3, 3, 3, bytes(32), b"").pieces
    entries = [rng.bytes(piece[3] * length) for piece in pieces if len(piece) == 4 for length in piece[1:3]]
    run = Run(hg.Secure(0.3), update, 3)
    run.parameters = b"".join([struct.pack("<Id", 5, 1), bytes(2 * len(part_lengths(pieces))), *entries])
    scheme, reader = run.scheme(), Reader(shapes, 0, 0.3, 3, 3, bytes(32), run.parameters)
    words = run.encode(scheme, 0, update, 1)
    assert entries
    assert list(scheme.lanes) == reader.lanes
    np.testing.assert_allclose(reader.mean(words), scheme.decode(words, 1).total, atol=1e-5)
    run.parameters = scheme.next_parameters(words, 1)
    assert run.mean([update] * 3, [1, 1, 1]).any()
