"""The speed of `Private`, beside FastProjUnit and beside bare HPKE."""

import math

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from fht_cpu import fht
from scipy.special import expit, ndtr, ndtri

import hushgrad as hg
from benchmarks.timing import Row, best_seconds
from hushgrad.transport.envelope import SUITE

SIZE, EPSILON, REPORTS = 2**20, 8, 1000
PEER = "FastProjUnit with fht-cpu, written from its description"


class FastProjUnit:
    """The correlated variant of Asi, Feldman, Nelson, Nguyen and Talwar (2023). Not the authors' code.

    A client signs the vector from the round's seed, transforms it, keeps 1,000 values and adds PrivUnitG's
    noise. It sends them with the seed of their positions. The server adds the reports up and transforms once.
    All of it runs in float32, and nothing is checked, clipped, sealed or serialised.
    """

    KEPT = 1000

    def __init__(self, epsilon: float) -> None:
        cuts = np.linspace(0, math.sqrt(2 * epsilon), 1000)
        tails = ndtr(-cuts)
        chances = expit(epsilon + np.log(tails / (1 - tails)))
        gains = np.exp(-(cuts**2) / 2) / math.sqrt(math.tau) * (chances / tails - (1 - chances) / (1 - tails))
        best = gains.argmax()
        self.tail, self.p, self.gain = tails[best], chances[best], gains[best]
        self.generator = np.random.default_rng()

    def client(self, update: np.ndarray, seed: int) -> tuple[int, np.ndarray]:
        nonce = int(self.generator.integers(2**63))
        direction = fht(update * self._signs(seed, update.size))[self._positions(nonce, update.size)]
        direction /= np.linalg.norm(direction)
        low, high = (0, self.tail) if self.generator.random() < self.p else (self.tail, 1)
        along = -ndtri(self.generator.uniform(low, high))
        noise = self.generator.standard_normal(self.KEPT)
        return nonce, ((noise + (along - noise @ direction) * direction) / self.gain).astype(np.float32)

    def server(self, reports: list[tuple[int, np.ndarray]], seed: int, size: int) -> np.ndarray:
        total = np.zeros(size, np.float32)
        for nonce, values in reports:
            total[self._positions(nonce, size)] += values
        return fht(total) * self._signs(seed, size) / (math.sqrt(self.KEPT) * len(reports))

    def _positions(self, nonce: int, size: int) -> np.ndarray:
        return np.random.default_rng(nonce).choice(size, self.KEPT, replace=False)

    @staticmethod
    def _signs(seed: int, size: int) -> np.ndarray:
        return np.random.default_rng(seed).integers(0, 2, size, np.int8) * 2 - 1


def send_row(codec: hg.Private, update: np.ndarray, key: hg.SecretKey) -> Row:
    repeats, peer = 100, FastProjUnit(EPSILON)
    # Each send has a round of its own, so that it pays for the round's signs, as the peer does.
    rounds = [hg.Round.open(codec, like=update) for _ in range(repeats + 1)]
    sender = hg.Sender(codec, to=key.public_key, budget=EPSILON * len(rounds), state=hg.Memory())
    ours = best_seconds(lambda: sender.send(update, rounds.pop()), repeats)
    theirs = best_seconds(lambda: peer.client(update, 0), repeats)
    return Row("Private send, 2^20 values, epsilon 8", ours, f"client of {PEER}", theirs, headline=True)


def receive_rows(codec: hg.Private, update: np.ndarray, key: hg.SecretKey) -> list[Row]:
    round_, peer = hg.Round.open(codec, like=update), FastProjUnit(EPSILON)
    messages = [hg.Sender(codec, to=key.public_key).send(update, round_) for _ in range(REPORTS)]
    reports = [peer.client(update, 0) for _ in range(REPORTS)]
    bare_key = X25519PrivateKey.generate()
    sealed = [SUITE.encrypt(bytes(32), bare_key.public_key()) for _ in range(REPORTS)]

    def receive() -> None:
        receiver = hg.Receiver(round_, key)
        for message in messages:
            receiver.add(message)
        receiver.mean()

    work, ours = "Private receive, 1,000 reports and the mean, 2^20 values", best_seconds(receive, 10)
    openings = best_seconds(lambda: [SUITE.decrypt(each, bare_key) for each in sealed], 10)
    unsealed = best_seconds(lambda: peer.server(reports, 0, SIZE), 10)
    peer_work = f"The server of {PEER}, and 1,000 bare HPKE openings"
    return [Row(f"{work}, by `add`", ours, peer_work, unsealed + openings)]


def rows() -> list[Row]:
    codec, key = hg.Private(epsilon=EPSILON, clip=1.0), hg.SecretKey.generate()
    update = np.random.default_rng(0).standard_normal(SIZE, np.float32)
    return [send_row(codec, update, key), *receive_rows(codec, update, key)]
