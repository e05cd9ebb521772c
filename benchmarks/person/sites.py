"""What the benchmarks of `SecureDP` share: a group's senders, and the small tanh network for MNIST."""

from torch import nn

import hushgrad as hg


def tanh_network():
    """The 26,010-value network of Papernot, Thakurta, Song, Chien and Erlingsson (2021)."""
    return nn.Sequential(
        nn.Conv2d(1, 16, 8, stride=2, padding=2),
        nn.Tanh(),
        nn.MaxPool2d(2, 1),
        nn.Conv2d(16, 32, 4, stride=2),
        nn.Tanh(),
        nn.MaxPool2d(2, 1),
        nn.Flatten(),
        nn.Linear(512, 32),
        nn.Tanh(),
        nn.Linear(32, 10),
    )


def new_sites(codec, members):
    """The receiver's key, the group, and each member's sender."""
    key, identities = hg.SecretKey.generate(), [hg.SecretKey.generate() for _ in range(members)]
    group = hg.Group([identity.public_key for identity in identities])
    senders = [
        hg.Sender(codec, to=key.public_key, identity=identity, group=group, state=hg.Memory())
        for identity in identities
    ]
    return key, group, senders
