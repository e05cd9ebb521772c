"""Plans: words go to the tensors and the bands that hold the energy, and nothing waits for ever."""

import numpy as np
import pytest

import hushgrad as hg
from hushgrad.codecs.secure.allocation import allocate
from hushgrad.codecs.secure.bands import Bands
from hushgrad.codecs.secure.plans import split_plan
from support.exchange import relative_error
from support.word_sums import Run


def pieces_of(run):
    first = allocate(tuple(entry.shape for entry in run.layout.coded), 0, run.codec.bits, run.members)
    return split_plan(run.parameters, first)[0].allocation.pieces


def noise(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def smooth(rng, rows, length):
    """Each row is a mixture of a few slow waves."""
    return noise(rng, rows, 12) @ np.cos(np.outer(np.arange(12), np.linspace(0, np.pi, length)), dtype="f4")


def play(run, draw, rounds):
    """The relative error of all that the rounds sent."""
    sent = owed = 0
    for _ in range(rounds):
        updates = [draw(), draw()]
        sent, owed = sent + run.mean(updates, [1, 1]), owed + run.plain_mean(updates, [1, 1])
    return relative_error(sent, owed)


def test_an_idle_embedding_gives_its_words_to_the_other_matrices():
    rng = np.random.default_rng(0)

    def draw():
        embedding = np.zeros((3000, 100), np.float32)
        embedding[rng.integers(3000, size=5)] = noise(rng, 5, 100)
        return {"embedding": embedding, "dense": noise(rng, 300, 300)}

    run = Run(hg.Secure(0.5), draw(), 2)
    # Equal shares leave an error of 0.52.
    assert play(run, draw, 12) < 0.3
    ranks = {piece.rows: piece.rank for piece in pieces_of(run)}
    assert ranks[300] > 10 * ranks[3000]
    assert max(run.payload_bytes[1:]) + 12 <= 0.5 * run.layout.size / 8


def test_an_idle_vector_gives_its_words_to_a_busy_one():
    rng = np.random.default_rng(0)
    run = Run(hg.Secure(2.5), list(np.zeros((2, 20_000))), 2)
    play(run, lambda: [noise(rng, 20_000), noise(rng, 20_000) / 1000], 20)
    busy, idle = pieces_of(run)
    assert busy.period == 1
    assert 3 < idle.period <= 16


def test_like_vectors_keep_their_periods():
    rng, periods = np.random.default_rng(0), set()
    run = Run(hg.Secure(0.3), list(np.zeros((4, 20_000))), 2)
    for _ in range(30):
        play(run, lambda: list(noise(rng, 4, 20_000)), 1)
        periods.add(tuple(piece.period for piece in pieces_of(run)))
    assert len(periods) == 1


def test_a_faint_matrix_is_not_starved():
    rng = np.random.default_rng(0)
    faint = 1e-6 * np.outer(noise(rng, 200), noise(rng, 200))
    run = Run(hg.Secure(0.5), list(np.zeros((2, 200, 200))), 2)
    sent = sum(run.mean([[faint, noise(rng, 200, 200)]] * 2, [1, 1]) for _ in range(30))
    assert relative_error(sent[: faint.size], 30 * faint.ravel()) < 0.05


def test_smooth_rows_buy_a_higher_rank_than_the_same_rows_shuffled():
    errors, ranks = [], []
    for order in (np.arange(800), np.random.default_rng(1).permutation(800)):
        rng, run = np.random.default_rng(0), Run(hg.Secure(0.1), np.zeros((100, 800)), 2)
        errors.append(play(run, lambda rng=rng, order=order: smooth(rng, 100, 800)[:, order], 10))
        ranks.append(pieces_of(run)[0].rank)
    assert ranks[0] >= 4 * ranks[1]
    assert errors[0] < errors[1] / 2


def test_all_bands_are_sent_where_the_rank_is_at_its_limit():
    rng, run = np.random.default_rng(0), Run(hg.Secure(0.3), np.zeros((500, 800)), 2)
    play(run, lambda: smooth(rng, 500, 800), 2)
    assert pieces_of(run)[0].part_lengths == (16 * 500, 16 * 800)


def test_bands_that_were_dropped_are_sent_once_they_hold_something():
    rng, run = np.random.default_rng(0), Run(hg.Secure(0.2), np.zeros((100, 800)), 2)
    play(run, lambda: smooth(rng, 100, 800), 4)
    assert pieces_of(run)[0].right.words < 100
    rough = np.outer(noise(rng, 100), noise(rng, 800))
    assert play(run, lambda: rough, 80) < 0.01


@pytest.mark.parametrize("length", [128, 384, 5000])
def test_noise_is_not_taken_for_smoothness(length):
    """One row is the worst case. Of 100,000 such rows of the shortest length, none was."""
    rng = np.random.default_rng(0)
    assert all(Bands(length).following(rng.standard_normal((1, length))).words == length for _ in range(50))
