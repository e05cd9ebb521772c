"""The bytes and accuracy of `SecureDP` on MNIST: 10 sites, epsilon 3, 600 rounds at a sampling of 1/60.

python -m benchmarks.person.mnist MNIST_FOLDER [--by-class]
"""

import argparse
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy

import hushgrad as hg
from benchmarks.person.sites import new_sites, tanh_network
from hushgrad.data.io import idx

SITES = 10
CODEC = hg.SecureDP(epsilon=3, rounds=600, clip=1, sampling=1 / 60)


def read(folder, part):
    images, labels = idx.read_part(folder, part)
    # A fixed scale, since one that was fitted to the images would leak outside the budget.
    return torch.tensor(images).float() / 64 - 0.5, torch.tensor(labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("--by-class", action="store_true", help="give each site one digit, the hardest split")
    arguments = parser.parse_args()
    (images, labels), (test_images, test_labels) = (
        read(arguments.mnist, part) for part in (idx.TRAIN, idx.TEST)
    )
    owners = labels if arguments.by_class else torch.randint(SITES, labels.shape)
    model, (key, group, senders) = tanh_network(), new_sites(CODEC, SITES)
    updates = [
        hg.person_gradients(model, cross_entropy, images[owners == site], labels[owners == site])
        for site in range(SITES)
    ]
    optimiser = torch.optim.SGD(model.parameters(), lr=0.15, momentum=0.9)
    round_, uploaded = hg.Round.open(CODEC, like=model.state_dict(), group=group), 0
    for _ in range(CODEC.rounds):
        receiver = hg.Receiver(round_, key)
        for sender, update in zip(senders, updates, strict=True):
            receiver.add(message := sender.send(update, round_))
            uploaded += len(message)
        mean = receiver.mean()
        for name, weight in model.named_parameters():
            weight.grad = mean[name]
        optimiser.step()
        round_ = receiver.next_round(model.state_dict())
    with torch.no_grad():
        accuracy = (model(test_images).argmax(1) == test_labels).float().mean()
    bits = 8 * uploaded / (SITES * CODEC.rounds * round_.layout.size)
    print(f"Accuracy {accuracy:.2%}. Whole messages took {bits:.2f} bits a value, the first round included.")


if __name__ == "__main__":
    main()
