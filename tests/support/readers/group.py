"""A slow reader of a group's messages, written from docs/reference/formats/groups.md alone."""

import hashlib
import hmac
import json
import zlib

import numpy as np
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

PAIR, KEEPER = b"hushgrad pair mask 1", b"hushgrad keeper mask 1"


def split(data):
    end = 4 + int.from_bytes(data[:4], "little")
    return data[4:end], data[end:]


def public(secret):
    halves = (
        X25519PrivateKey.from_private_bytes(secret[:32]),
        Ed25519PrivateKey.from_private_bytes(secret[32:]),
    )
    return b"".join(half.public_key().public_bytes_raw() for half in halves)


class View:
    """One round as its receiver sees it. `lanes` lists (length, bits), and words are Python integers."""

    def __init__(self, round_bytes, receiver_secret, lanes=()):
        assert round_bytes[:4] == b"HGR\x02"
        self.id, self.seed, self.secret, self.lanes = (
            round_bytes[-32:],
            round_bytes[4:36],
            receiver_secret,
            lanes,
        )
        header, self.parameters = split(round_bytes[36:-32])
        self.header = json.loads(zlib.decompress(header))
        group = self.header["group"]
        self.members, self.keepers = (
            [bytes.fromhex(p["key"]) for p in group[k]] for k in ("members", "keepers")
        )
        sizes = b"".join(
            n.to_bytes(4, "little") for n in (len(self.members), len(self.keepers), group["quorum"])
        )
        self.group_digest = hashlib.sha256(sizes + b"".join(self.members + self.keepers)).digest()

    def words(self, message, marker=b"HGM\x01"):
        header, front, body = message[:45], message[:125], message[125:-64]
        assert header[:13] == marker + bytes([2 | 8]) + self.id[:8]
        signed = marker + hashlib.sha256(self.id + front + body).digest()
        Ed25519PublicKey.from_public_bytes(header[13:]).verify(message[-64:], signed)
        suite = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
        rule = suite.decrypt(
            front[45:], X25519PrivateKey.from_private_bytes(self.secret[:32]), self.id + header
        )
        data, _ = split(
            AESGCM(hmac.digest(rule, b"body", "sha256")).decrypt(bytes(12), body, self.id + front)
        )
        words = []
        for length, bits in self.lanes:
            size = -(-length * bits // 8)
            flags = np.unpackbits(
                np.frombuffer(data[:size], np.uint8), count=length * bits, bitorder="little"
            )
            words.append(
                flags.reshape(length, bits).astype(object) @ np.array([1 << b for b in range(bits)], object)
            )
            data = data[size:]
        assert not data
        return words

    def answer_words(self, answer):
        return self.words(answer, b"HGA\x01")

    def sums(self, messages, answers=()):
        """Each lane's signed sums, without the check."""
        terms = [self.words(m) for m in messages] + [
            [-lane for lane in self.answer_words(a)] for a in answers
        ]
        *sums, check = (
            (sum(lane) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
            for lane, (_, bits) in zip(zip(*terms, strict=True), self.lanes, strict=True)
        )
        assert check.tolist() == [len(messages)]
        return sums

    def packed(self, words):
        """The bytes that whole words fill."""
        flags = [
            (lane[:, None] >> np.array(range(bits), object) & 1).astype(np.uint8).ravel()
            for lane, (_, bits) in zip(words, self.lanes, strict=True)
        ]
        flags = np.concatenate(flags)
        return np.packbits(flags[: flags.size // 8 * 8]).tobytes()

    def stream(self, label, first, second, secret):
        """`secret` is the key of either party."""
        other = second if public(secret) == first else first
        shared = X25519PrivateKey.from_private_bytes(secret[:32]).exchange(
            X25519PublicKey.from_public_bytes(other[:32])
        )
        info = label + first + second + public(self.secret) + self.group_digest + self.id
        key = hmac.digest(hmac.digest(bytes(32), shared, "sha256"), info + b"\x01", "sha256")
        words = []
        for lane, (length, bits) in enumerate(self.lanes):
            width, data = next(size for size in (1, 2, 4, 8) if 8 * size >= bits), b""
            while len(data) < length * width:
                counter = (
                    lane.to_bytes(4, "little")
                    + (len(data) >> 17).to_bytes(8, "little")
                    + (2).to_bytes(4, "big")
                )
                data += Cipher(algorithms.AES(key), modes.CTR(counter)).encryptor().update(bytes(1 << 17))
            words.append(np.frombuffer(data, f"<u{width}", length).astype(object))
        return words

    def without_streams(self, words, member, secrets):
        """A member's words, less the streams that it shares with the holders of these keys."""
        own = self.members[member]
        for secret in secrets:
            other = public(secret)
            if self.keepers:
                sign, stream = 1, self.stream(KEEPER, own, other, secret)
            elif self.members.index(other) > member:
                sign, stream = 1, self.stream(PAIR, own, other, secret)
            else:
                sign, stream = -1, self.stream(PAIR, other, own, secret)
            words = [lane - sign * mask for lane, mask in zip(words, stream, strict=True)]
        return words

    def answer_without_streams(self, words, keeper, secrets):
        for secret in secrets:
            stream = self.stream(KEEPER, public(secret), self.keepers[keeper], secret)
            words = [lane - mask for lane, mask in zip(words, stream, strict=True)]
        return words
