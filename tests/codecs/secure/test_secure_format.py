import numpy as np
import pytest

import hushgrad as hg
from support.readers.secure import Reader
from support.word_sums import Run

MODELS = {
    "tiny": [(3, 10)],
    "small": [(100,), (0, 4), ()],
    "layers": [(200, 784), (200,), (1, 10, 20, 10), (10,)],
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
