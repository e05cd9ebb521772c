import torch

from hushgrad.analyses.sgd.networks.torch_modules import build_model


def test_lenet_has_its_published_size():
    model = build_model("lenet", (1, 28, 28), 10)
    assert sum(value.numel() for value in model.parameters()) == 61_706
    assert build_model("lenet", (3, 32, 20), 4)(torch.zeros(2, 3 * 32 * 20)).shape == (2, 4)
