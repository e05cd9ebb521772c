"""What `Secure`'s words stand for, written from docs/reference/formats/secure.md alone."""

import hmac
import math
import struct

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy.linalg import sqrtm


def part_lengths(pieces):
    """A piece is (start, size, period), or (start, rows, columns, rank)."""
    return [
        length
        for _, *piece in pieces
        for length in ([-(-piece[0] // piece[1])] if len(piece) == 2 else [piece[2] * n for n in piece[:2]])
    ]


def pieces_at(level, tensors, bits):
    pieces, start = [], 0
    for shape in tensors:
        size, rows = math.prod(shape), next((length for length in shape if length > 1), 1)
        columns = size // rows
        allowance = max(level * (8 * math.isqrt(size) if columns == 1 else rows + columns) // 1024, 1)
        if columns > 1 and level >= 1024 and 3 * allowance < size:
            pieces.append((start, rows, columns, min(level // 1024, max(math.floor(56 * bits), 16))))
        else:
            p = -(-size // allowance)
            pieces += [(start + at, min(65536 * p, size - at), p) for at in range(0, size, 65536 * p)]
        start += size
    return pieces


def with_factors(pieces, tensors):
    """The pieces that a plan varies."""
    starts = np.cumsum([0, *map(math.prod, tensors)]).tolist()
    rows_at = {
        (start, math.prod(shape)): next((length for length in shape if length > 1), 1)
        for start, shape in zip(starts, tensors, strict=False)
    }
    for piece in pieces:
        start, size, p = piece[:3]
        rows = rows_at.get((start, size), 1)
        matrix = len(piece) == 3 and p > 1 and 1 < rows < size and any(len(each) == 4 for each in pieces)
        yield (start, rows, size // rows, 0) if matrix and size // p - 64 >= rows + size // rows else piece


def cosines(length):
    """One for each row."""
    rows = np.cos(np.pi * np.outer(np.arange(length), np.arange(length) + 0.5) / length)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def fitted(tensors, bits, budget, width):
    low, high = 0, 1024 * (math.isqrt(max(map(math.prod, tensors))) + 1)
    while low < high:
        level = (low + high) // 2
        cost = sum(64 + width * length for length in part_lengths(pieces_at(level, tensors, bits)))
        low, high = (level + 1, high) if cost <= 8 * budget else (low, level)
    pieces = pieces_at(max(low - 1, 0), tensors, bits)
    lengths = part_lengths(pieces)
    return pieces, *divmod(8 * (budget - 8 * len(lengths)), sum(lengths))


class Reader:
    """One round. Digits are (bits, steps), and `lanes` lists (length, bits)."""

    def __init__(self, shapes, exact, bits, members, quorum, seed, parameters):
        self.members, self.seed, self.parameters = members, seed, parameters
        self.cosines = {}  # for a factor in bands, by its piece's start and its side
        self.coded = coded = sum(map(math.prod, shapes))
        budget = max(math.floor(bits * (coded + exact) / 8), 999) - 46
        limbs = min(budget // (8 * (coded + exact)), 6)
        if tiny := limbs >= 2:
            self.pieces, digits = [(0, coded, 1)], [self.fixed(limbs, 64)]
        else:
            limbs = min(max(budget // (64 * exact or 1), 2), 6)
            budget -= min(8 * limbs * exact, budget // 2, (coded + exact) // 2)
            digits = self.share_out([shape for shape in shapes if math.prod(shape)], bits, budget)
        totals = [(1, 2), (int(quorum < members), 2), (0 if tiny else len(digits), 1 if parameters else 4)]
        self.runs = [(length, self.fixed(count, 64)) for length, count in [*totals, (exact, limbs)]]
        self.runs += zip(self.lengths(), digits, strict=True)
        self.lanes = [(0, 64)]
        for index, (length, (width, steps)) in enumerate(self.runs):
            if index == 4 or width != self.lanes[-1][1]:
                self.lanes.append((0, width))
            self.lanes[-1] = (self.lanes[-1][0] + length * len(steps), width)

    def share_out(self, tensors, bits, budget):
        tensors = [(self.coded,)] if len(tensors) > budget // 32 else tensors
        w = (3 * self.members).bit_length() + 1
        self.pieces, b, remainder = fitted(tensors, bits, budget, w)
        if b > w + 1 and any(len(piece) == 4 for piece in self.pieces):
            self.pieces, b, remainder = fitted(tensors, bits, budget, w - 1)
        if self.parameters.startswith(b"secure plan\xff"):
            self.follow_plan(tensors)
            b, remainder = divmod(8 * (budget - 8 * len(self.lengths())), sum(self.lengths()))
        whole, lengths = all(piece[2:] == (1,) for piece in self.pieces), self.lengths()
        if not self.parameters:
            first = ((2, 48) if b > 16 else (1, 64)) if whole else (1, 36 + self.members.bit_length())
            return [self.fixed(*first)] * len(lengths)
        widths = np.minimum(b + (np.cumsum(lengths) <= remainder), 64 if whole else w + 8).tolist()
        return list(
            map(self.stepped, widths, 2 ** (np.frombuffer(self.parameters, "<i2", len(lengths), 12) / 16))
        )

    def follow_plan(self, tensors):
        pieces, rest = list(with_factors(self.pieces, tensors)), self.parameters[12:]
        entries, rest = struct.iter_unpack("<Ib??", rest[: 7 * len(pieces)]), rest[7 * len(pieces) :]
        self.pieces = []
        for piece, (number, _, *banded) in zip(pieces, entries, strict=True):
            self.pieces.append((*piece[:-1], number))
            for side in np.flatnonzero(banded).tolist():
                length = piece[1 + side]
                width = max(math.ceil(length / 256), 4)
                strengths, rest = rest[: math.ceil(length / width)], rest[math.ceil(length / width) :]
                sent = [strengths[place // width] < 128 for place in range(length)]
                self.cosines[piece[0], side] = cosines(length)[sent]
        self.parameters = rest

    def lengths(self):
        return [
            piece[3] * len(self.cosines[piece[0], side]) if (piece[0], side) in self.cosines else length
            for piece in self.pieces
            for side, length in enumerate(part_lengths([piece]))
        ]

    def fixed(self, limbs, width):
        d = ((2 ** (width - 1) - 1) // self.members).bit_length()
        return width, [2.0 ** (d * place - limbs * d // 2) for place in reversed(range(limbs))]

    def stepped(self, width, scale):
        share = (2 ** (width - 1) - 1) // self.members
        return width, [1.6 * scale * (share / 3) ** 0.35 / share]

    def bases(self):
        rest = self.parameters[12 + 2 * len(part_lengths(self.pieces)) :]
        shapes = [(piece[3], length) for piece in self.pieces if len(piece) == 4 for length in piece[1:3]]
        for index, shape in enumerate(shapes):
            data, rest = rest[: math.prod(shape)], rest[math.prod(shape) :]
            if not self.parameters:
                key = hmac.digest(self.seed, f"secure basis {index}".encode(), "sha256")
                cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(15) + b"\2")).encryptor()
                data = bytes(byte | 1 for byte in cipher.update(bytes(math.prod(shape))))
            rows = np.frombuffer(data, np.int8).reshape(shape).astype(float)
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
            yield np.linalg.solve(sqrtm(rows @ rows.T), rows)

    def mean(self, sums):
        """The flat mean, for each lane's signed sums, in a round with no less than the usual weight."""
        words, runs = np.concatenate(sums).astype(float), []
        for length, (_, steps) in self.runs:
            runs.append(steps @ words[: length * len(steps)].reshape(len(steps), length))
            words = words[length * len(steps) :]
        turn = int.from_bytes((self.parameters or self.seed)[:4], "little")
        total, parts, bases = np.append(np.zeros(self.coded), runs[3]), iter(runs[4:]), self.bases()
        for start, *piece in self.pieces:
            if len(piece) == 2:
                size, p = piece
                teeth = total[start + (turn + turn // p * 309 // 1000) % p : start + size : p]
                teeth[:] = next(parts)[: teeth.size]
            else:
                y, z, p, q = next(parts), next(parts), next(bases), next(bases)
                y, z = (
                    part.reshape(len(p), -1) @ self.cosines.get((start, side), np.eye(piece[side]))
                    for side, part in enumerate([y, z])
                )
                matrix = y.T @ q + p.T @ z
                total[start : start + matrix.size] = matrix.ravel()
        return total / runs[0][0]
