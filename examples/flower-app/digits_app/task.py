"""The model, the data and the training loop. Nothing here knows of Flower or hushgrad."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

TEST_ROWS = 297


def new_model():
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def _digits():
    images, labels = load_digits(return_X_y=True)
    return torch.tensor(images / 8 - 1, dtype=torch.float32), torch.tensor(labels)


def training_rows(partition, partitions):
    return [column[TEST_ROWS:][partition::partitions] for column in _digits()]


def test_rows():
    return [column[:TEST_ROWS] for column in _digits()]


def fit(model, images, labels, steps=20):
    """Train in place, and return the last batch's loss."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for _ in range(steps):
        batch = torch.randperm(len(labels))[:32]
        loss = cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


@torch.no_grad()
def accuracy(model, images, labels):
    return (model(images).argmax(dim=1) == labels).float().mean().item()
