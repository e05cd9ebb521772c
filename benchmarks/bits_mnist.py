"""Accuracy against bytes: a 784-200-10 network on MNIST, dealt out with Dirichlet 0.5.

    python -m benchmarks.bits_mnist MNIST_FOLDER BITS... [--members N] [--absence P] [--rounds N] ...

0 bits stands for `Plain`. Bytes are those of whole signed messages, the first round's included. The training
is that of `hushgrad train`, in NumPy for speed: SGD on batches of 64, clipped to norm 1, at a falling rate.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.linalg.blas import sgemm
from scipy.special import softmax

from benchmarks.bits_runs import add_choices, federate
from hushgrad.data.idx import TEST, TRAIN, read_part

BATCH, RATE, CONCENTRATION = 64, 0.3, 0.5
ONE_HOT = np.eye(10, dtype=np.float32)


def standardised(folder):
    (train, train_labels), (test, test_labels) = read_part(folder, TRAIN), read_part(folder, TEST)
    train, test = (images.reshape(-1, 784).astype(np.float32) for images in (train, test))
    mean = train.mean(axis=0)
    scale = (train - mean).std()
    return ((train - mean) / scale, train_labels), ((test - mean) / scale, test_labels)


def dealt(labels, members, random):
    owners = np.empty(labels.size, int)
    for digit in range(10):
        shares = random.dirichlet(np.full(members, CONCENTRATION))
        owners[labels == digit] = random.choice(members, np.sum(labels == digit), p=shares)
    return [np.flatnonzero(owners == member) for member in range(members)]


def forward(weights, images):
    hidden = np.maximum(images @ weights[0].T + weights[1], 0)
    return hidden, hidden @ weights[2].T + weights[3]


def descend(weights, images, labels, rate):
    """One step, in place. The first layer's gradient is never formed."""
    hidden, scores = forward(weights, images)
    errors = softmax(scores, axis=1) - ONE_HOT[labels]
    errors[np.abs(errors) < 1e-15] = 0  # subnormal numbers are slow
    back = errors @ weights[2] * (hidden > 0)
    gradients = [back.sum(axis=0), errors.T @ hidden, errors.sum(axis=0)]
    squares = np.vdot(images @ images.T, back @ back.T) + sum(np.vdot(each, each) for each in gradients)
    step = rate / max(BATCH, float(squares) ** 0.5)
    sgemm(-step, images.T, back.T, 1.0, weights[0].T, trans_b=True, overwrite_c=True)
    for weight, gradient in zip(weights[1:], gradients, strict=True):
        weight -= step * gradient


def run(bits, seed, train, test, options):
    """The test accuracy in percent, and the bytes of a message and of a round."""
    random = np.random.default_rng(seed)
    layers = [(784, (200, 784)), (784, 200), (200, (10, 200)), (200, 10)]
    start = [(random.uniform(-1, 1, shape) / inputs**0.5).astype(np.float32) for inputs, shape in layers]
    rows = dealt(train[1], options.members, random)

    def update(weights, member, number):
        trained = [weight.copy() for weight in weights]
        for batch in np.resize(random.permutation(rows[member]), (options.steps, BATCH)):
            descend(trained, train[0][batch], train[1][batch], RATE * (1 - number / options.rounds))
        return [after - before for after, before in zip(trained, weights, strict=True)]

    weights, *sizes = federate(
        bits, options, start, list(map(len, rows)), options.rounds, update, options.absence, seed
    )
    return 100 * np.mean(forward(weights, test[0])[1].argmax(axis=1) == test[1]), *sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mnist", type=Path)
    add_choices(parser)
    for name, default in {"seeds": 3, "members": 10, "rounds": 100, "steps": 20, "absence": 0.0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"default: {default}")
    options = parser.parse_args()
    data = standardised(options.mnist)
    print("| Bits | Accuracy, % | Each seed | Bytes a message | Bytes a round |\n|---|---|---|---|---|")
    for bits in options.bits:
        results = np.array([run(bits, seed, *data, options) for seed in range(options.seeds)])
        (accuracy, up, down), each = results.mean(axis=0), results[:, 0].round(2).tolist()
        print(f"| {bits or 'plain'} | {accuracy:.2f} | {each} | {up:,.0f} | {down:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
