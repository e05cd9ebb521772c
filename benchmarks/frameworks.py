"""Trains a Flax and a Keras model with BatchNorm through federated rounds, under each compressor.

python -m benchmarks.frameworks [--rounds 30] [--seeds 5]

Needs `jax`, `flax` and `keras`. The data is scikit-learn's digits.
"""

import argparse
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax
from sklearn.datasets import load_digits

import hushgrad as hg

os.environ["KERAS_BACKEND"] = "jax"
import keras

CLIENTS, STEPS, BATCH, RATE, MOMENTUM, HELD_OUT = 3, 10, 32, 0.1, 0.9, 600
CODECS = [hg.Plain(), hg.Ternary(), hg.Multilevel(bits=1)]


class Case(NamedTuple):
    """`train` takes weights and batches to new weights. `logits` takes weights and images."""

    start: Callable[[int], Any]
    train: Callable[[Any, list], Any]
    logits: Callable[[Any, np.ndarray], np.ndarray]


class FlaxNet(nn.Module):
    @nn.compact
    def __call__(self, images, training):
        for channels in (16, 32):
            images = nn.Conv(channels, (3, 3), padding="VALID")(images)
            images = nn.relu(nn.BatchNorm(not training, momentum=MOMENTUM)(images))
        return nn.Dense(10)(images.reshape(len(images), -1))


def flax_case():
    """The weights are Flax's own nested variables, of JAX arrays."""
    net = FlaxNet()

    @jax.jit
    def step(variables, images, labels):
        def loss(params):
            logits, changed = net.apply({**variables, "params": params}, images, True, mutable="batch_stats")
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), changed

        gradient, changed = jax.grad(loss, has_aux=True)(variables["params"])
        return {**changed, "params": jax.tree.map(lambda p, g: p - RATE * g, variables["params"], gradient)}

    def train(variables, batches):
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(variables))
        for batch in batches:
            variables = step(variables, *batch)
        return variables

    def start(seed):
        return net.init(jax.random.key(seed), np.zeros((1, 8, 8, 1), np.float32), False)

    return Case(start, train, jax.jit(lambda variables, images: net.apply(variables, images, False)))


def keras_net():
    layers = [keras.Input((8, 8, 1))]
    for channels in (16, 32):
        normalise = keras.layers.BatchNormalization(momentum=MOMENTUM)
        layers += [keras.layers.Conv2D(channels, 3), normalise, keras.layers.ReLU()]
    return keras.Sequential([*layers, keras.layers.Flatten(), keras.layers.Dense(10)])


def keras_case():
    """The weights are the nameless list of `get_weights`, and the trained ones are Keras's own variables."""
    net = keras_net()
    net.compile(keras.optimizers.SGD(RATE), keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    def start(seed):
        keras.utils.set_random_seed(seed)
        return keras_net().get_weights()

    def train(weights, batches):
        net.set_weights(weights)
        for batch in batches:
            net.train_on_batch(*batch)
        return net.weights

    def logits(weights, images):
        net.set_weights(weights)
        return net.predict_on_batch(images)

    return Case(start, train, logits)


def federate(case, codec, rounds, seed):
    """The held-out accuracy after the last round, and the size of its last message."""
    images, labels = load_digits(return_X_y=True)
    images, random = (images / 16).astype(np.float32).reshape(-1, 8, 8, 1), np.random.default_rng(seed)
    held_out, training = np.split(random.permutation(len(labels)), [HELD_OUT])
    key, weights = hg.SecretKey.generate(), case.start(seed)
    senders = [hg.Sender(codec, to=key.public_key) for _ in range(CLIENTS)]
    round_ = hg.Round.open(codec, like=weights)
    for _ in range(rounds):
        receiver, public = hg.Receiver(round_, key), hg.Round.from_bytes(bytes(round_))
        for sender, rows in zip(senders, np.array_split(training, CLIENTS), strict=True):
            batches = [(images[drawn], labels[drawn]) for drawn in random.choice(rows, (STEPS, BATCH))]
            message = sender.send(hg.subtract(case.train(weights, batches), weights), public)
            receiver.add(message)
        weights = hg.add(weights, receiver.mean())
        round_ = receiver.next_round(weights)
        logits = np.asarray(case.logits(weights, images[held_out]))
        assert np.isfinite(logits).all()
    return np.mean(logits.argmax(1) == labels[held_out]), len(message)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    for name, case in ("Flax", flax_case()), ("Keras", keras_case()):
        for codec in CODECS:
            runs = [federate(case, codec, arguments.rounds, seed) for seed in range(arguments.seeds)]
            scores, sizes = np.array(runs).T
            each = " ".join(f"{score:.1%}" for score in scores)
            print(
                f"{name:<6} {codec.name:<10} {scores.mean():.1%} ({each})  {sizes.mean():,.0f} bytes",
                flush=True,
            )


if __name__ == "__main__":
    main()
