"""A slow reader of ternary messages, written from docs/reference/formats/messages.md alone."""

import hashlib
import hmac
import json
import math

import numpy as np
import zstandard
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.serialization import load_pem_private_key


def derive(key, label):
    return hmac.digest(key, label.encode(), "sha256")


def split(data, length_bytes):
    end = length_bytes + int.from_bytes(data[:length_bytes], "little")
    return data[length_bytes:end], data[end:]


def open_message(message, round_id, key_file, rules):
    """The payload's two parts, and the rule if the integers are turned."""
    assert message[:4] == b"HGM\x01" and message[5:13] == round_id[:8]
    orthogonal, sealed, by_channel, signed = (message[4] >> bit & 1 for bit in range(4))
    header = message[: 13 + 32 * signed]
    front = message[: len(header) + (16 if by_channel else 80)]
    body, rule = message[len(front) : len(message) - 64 * signed], front[len(header) :]
    context = round_id + front
    if signed:
        text = b"HGM\x01" + hashlib.sha256(context + body).digest()
        Ed25519PublicKey.from_public_bytes(header[13:]).verify(message[-64:], text)
    if by_channel:
        rule = rules[f"{round_id[:8].hex()}-{rule.hex()}.rule"]
    if sealed:
        suite = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
        rule = suite.decrypt(rule, load_pem_private_key(key_file, None), round_id + header)
    cipher = AESGCM(derive(rule, "body"))
    if not orthogonal:
        return *split(cipher.decrypt(bytes(12), body, context), 4), None
    hidden, integers = split(body, 4)
    return cipher.decrypt(bytes(12), hidden, context + integers), integers, rule


def turn_back(values, rule, tensor):
    count, order = len(values), list(range(len(values)))
    cipher = Cipher(algorithms.AES(derive(rule, f"pairs {tensor} 0")), modes.CTR((2).to_bytes(16)))
    draws = np.frombuffer(cipher.encryptor().update(bytes(8 * count)), "<u8").tolist()
    for i, draw in enumerate(draws):
        j = i + draw * (count - i) // 2**64
        order[i], order[j] = order[j], order[i]
    for first, second, draw in zip(order[::2], order[1::2], draws[::2], strict=True):
        x, y = values[first], values[second]
        values[first], values[second] = (y, -x) if draw % 2 else (-y, x)
    return values


def read_ternary(round_bytes, message, key_file, rules):
    """The tensors that travel, by name, for a model that fits one block."""
    round_id = hashlib.sha256(round_bytes[:-32]).digest()
    assert round_bytes[:4] == b"HGR\x01" and round_bytes[-32:] == round_id
    entries = sorted(json.loads(round_bytes[36:-32])[2]["entries"])
    hidden, integers, rule = open_message(message, round_id, key_file, rules)
    tensors = {}
    for name, shape, dtype, _, _ in (entry for entry in entries if entry[3] == "exact"):
        tensors[name] = np.frombuffer(hidden, dtype, math.prod(shape))
        hidden = hidden[tensors[name].nbytes :]
    coded = [(name, math.prod(shape), dtype) for name, shape, dtype, role, _ in entries if role == "coded"]
    lengths = [size + size % 2 * bool(rule) for _, size, _ in coded]
    block = split(integers, 3)[0]
    packed = block if len(block) == -(-sum(lengths) // 5) else zstandard.decompress(block)
    trits = [byte // 3**digit % 3 - 1 for byte in packed for digit in range(5)]
    for index, (name, size, dtype) in enumerate(coded):
        values, trits = trits[: lengths[index]], trits[lengths[index] :]
        values = turn_back(values, rule, index) if rule else values
        tensors[name] = (np.frombuffer(hidden, "<f4")[index] * np.array(values[:size])).astype(dtype)
    return tensors
