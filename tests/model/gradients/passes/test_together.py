"""Book-keeping is right, or the person passes alone."""

import random
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import hushgrad as hg
from support.gradients import assert_gradients


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, rows, weight):
        ctx.save_for_backward(rows, weight)
        return rows * weight

    @staticmethod
    def backward(ctx, gradient):
        rows, weight = ctx.saved_tensors
        return gradient * weight, (gradient * rows).sum((0, 1))


class Model(nn.Module):
    """Embeds five tokens, and then does as it is told."""

    def __init__(self, body, **table):
        super().__init__()
        self.table, self.positions = nn.Embedding(11, 4, **table), nn.Embedding(7, 4)
        self.dense, self.norm, self.gru = nn.Linear(4, 4), nn.LayerNorm(4), nn.GRU(4, 4, batch_first=True)
        self.attention, self.bag = nn.MultiheadAttention(4, 2), nn.EmbeddingBag(11, 4, sparse=True)
        self.body, self.aliases = body, [self.dense.weight]

    def forward(self, tokens):
        return self.body(self, self.table(tokens), tokens).tanh().flatten(1)


def with_teacher(m, x, _):
    with torch.no_grad():
        taught = m.dense(x)
    return m.dense(x * taught)


# What the model does, and whether a block can serve it. None is for either.
BODIES = {
    "unused weights": (lambda m, x, _: x, True),
    "tied head": (lambda m, x, _: F.linear(x, m.table.weight), True),
    "tied head for one token": (lambda m, x, _: F.linear(x[:, 0], m.table.weight), True),
    "used twice": (lambda m, x, _: m.dense(m.dense(x[:, 0]).tanh()), True),
    "used outside its module": (lambda m, x, _: m.dense(x[:, 0]) @ m.aliases[0] + m.dense.bias, True),
    "a weight as the input": (lambda m, x, _: x @ m.dense(m.positions.weight).T, True),
    "in a list": (lambda m, x, _: x @ torch.cat([m.dense.weight, m.positions.weight]).T, True),
    "by keyword": (lambda m, x, _: F.linear(input=x, weight=m.dense.weight, bias=x[0, 0]), True),
    "transposed": (lambda m, x, _: torch.addmm(m.dense.bias, x[0], m.dense.weight)[None], True),
    "scaled": (lambda m, x, _: torch.addmm(m.dense.bias, x[:, 0], m.dense.weight, alpha=2), True),
    "broadcast positions": (lambda m, x, _: x + m.positions(torch.arange(5)), True),
    "sequence first": (lambda m, x, _: m.norm(m.dense(x.transpose(0, 1))).transpose(0, 1), True),
    "attention": (lambda m, x, _: m.attention(*[x.transpose(0, 1)] * 3)[0].transpose(0, 1), True),
    "overwritten": (lambda m, x, _: m.dense(x).mul_(2).relu_(), True),
    "without a gradient": (with_teacher, True),
    "gru": (lambda m, x, _: m.gru(x)[0], None),
    "bag": (lambda m, x, tokens: m.bag(tokens), None),
    "own backward": (lambda m, x, _: Scale.apply(x, m.dense.bias), False),
    "branch": (lambda m, x, _: m.dense(x) if x.sum() > 0 else x, False),
    "draw from Python": (lambda m, x, _: m.dense(x) + 0 * random.random(), False),
    "checkpoint": (lambda m, x, _: checkpoint(m.dense, x, use_reentrant=False), None),
    "reentrant checkpoint": (lambda m, x, _: checkpoint(m.dense, x, use_reentrant=True), False),
}


def check(model, inputs, together, loss=lambda outputs, targets: (outputs * targets).sin().sum(), **options):
    targets = torch.randn(len(inputs), 1)
    update = hg.person_gradients(model, loss, inputs, targets, **options)
    losses = (loss(model(row[None]), target[None]) for row, target in zip(inputs, targets, strict=True))
    assert_gradients(model, update, losses, together)


@pytest.mark.parametrize("name", BODIES)
def test_each_use_of_a_weight_is_counted(name):
    torch.manual_seed(0)
    check(Model(BODIES[name][0]), torch.randint(11, (6, 5)), BODIES[name][1])


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize("table", [{"sparse": True}, {"padding_idx": 2}, {"scale_grad_by_freq": True}])
@pytest.mark.parametrize("name", ["unused weights", "tied head"])
def test_embeddings_keep_their_settings(name, table, batch_size):
    torch.manual_seed(0)
    model = Model(BODIES[name][0], **table)
    check(model, torch.randint(4, (6, 5)), None, batch_size=batch_size)
    assert model.table.sparse == ("sparse" in table)


def test_a_weight_that_the_loss_uses_is_counted():
    model = nn.Linear(3, 1)
    check(model, torch.randn(5, 3), True, lambda z, y: F.mse_loss(z, y) + model.weight.square().sum())


def test_a_weight_that_is_used_out_of_sight_sends_people_alone():
    with warnings.catch_warnings(action="ignore"):
        model = nn.Sequential(torch.jit.trace(nn.Linear(3, 2), torch.ones(1, 3)), nn.Linear(2, 1))
    check(model, torch.randn(5, 3), False)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    axes=st.integers(1, 3),
    kernel=st.integers(1, 3),
    stride=st.integers(1, 2),
    padding=st.sampled_from([0, 1, "same", "valid"]),
    dilation=st.integers(1, 2),
    groups=st.sampled_from([1, 2, 4]),
    mode=st.sampled_from(["zeros", "reflect"]),
)
def test_any_convolution(axes, kernel, stride, padding, dilation, groups, mode):
    torch.manual_seed(0)
    kind, stride = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[axes - 1], 1 if padding == "same" else stride
    layer = kind(4, 8, (kernel, 2, 1)[:axes], stride, padding, dilation, groups, padding_mode=mode)
    check(nn.Sequential(layer, nn.Flatten()), torch.randn(3, 4, *(6, 5, 3)[:axes]), True, batch_size=4)


def test_a_residual_network_with_group_norm():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU(True))

        def forward(self, rows):
            outputs = self.body(rows).clone()
            outputs += rows
            return outputs

    layers = nn.ConvTranspose2d(3, 4, 2), Block(), nn.MaxPool2d(2), Block(), nn.AdaptiveAvgPool2d(1)
    check(nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, 2)), torch.randn(5, 3, 7, 7), True)
