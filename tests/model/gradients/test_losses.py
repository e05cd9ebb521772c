from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import hushgrad as hg
from hushgrad.codecs.secure.clipped_sum import clipped_sum
from hushgrad.model.weights.layout import Layout

WEIGHTS = torch.tensor([1.0, 19.0, 3.0])
LABELS = torch.tensor([0, 1, 2, 1, 0, 0])
ROWS = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))


def bias_gradient(model, loss, targets, people=None, batch_size=None):
    """The unclipped sum."""
    gradients = hg.person_gradients(model, loss, ROWS, targets, people=people, batch_size=batch_size)
    return 1e6 * clipped_sum(gradients, Layout.of(model), 1e6, 1).total[: model.out_features]


WEIGHTED = {
    "module": nn.CrossEntropyLoss(WEIGHTS),
    "lambda": lambda outputs, labels: F.cross_entropy(outputs, labels, WEIGHTS),
    "partial": partial(F.cross_entropy, weight=WEIGHTS),
    "nll": lambda outputs, labels: nn.NLLLoss(WEIGHTS)(outputs.log_softmax(1), labels),
    "sum": nn.CrossEntropyLoss(WEIGHTS, reduction="sum"),
    "probabilities": lambda outputs, labels: F.cross_entropy(outputs, torch.eye(3)[labels], WEIGHTS),
}


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize("name", WEIGHTED)
def test_class_weights_count(name, batch_size):
    model = nn.Linear(4, 3)
    errors = (model(ROWS).softmax(1) - torch.eye(3)[LABELS]).detach()
    assert np.allclose(
        bias_gradient(model, WEIGHTED[name], LABELS, None, batch_size), WEIGHTS[LABELS] @ errors, atol=1e-4
    )


def test_a_persons_weighted_rows_are_averaged_over_those_that_are_not_ignored():
    model, loss = nn.Linear(4, 3), nn.CrossEntropyLoss(WEIGHTS, ignore_index=2)
    errors = (model(ROWS).softmax(1) - torch.eye(3)[LABELS]).detach()
    shares = torch.tensor([1 / 2, 19 / 2, 0, 19 / 3, 1 / 3, 1 / 3])
    assert np.allclose(bias_gradient(model, loss, LABELS, list("aaabbb")), shares @ errors, atol=1e-4)


@pytest.mark.parametrize(
    ("loss", "derivative"),
    [
        (lambda z, y: F.mse_loss(z, y, weight=1 + 18 * y), lambda z, y: (1 + 18 * y) * 2 * (z - y)),
        (lambda z, y: F.l1_loss(z, y, weight=1 + 18 * y), lambda z, y: (1 + 18 * y) * (z - y).sign()),
        (lambda z, y: F.huber_loss(z, y, delta=99, weight=1 + 18 * y), lambda z, y: (1 + 18 * y) * (z - y)),
        (nn.BCEWithLogitsLoss(pos_weight=WEIGHTS[1]), lambda z, y: (1 + 18 * y) * (z.sigmoid() - y)),
        (
            lambda z, y: F.binary_cross_entropy_with_logits(z, y, 1 + 18 * y),
            lambda z, y: (1 + 18 * y) * (z.sigmoid() - y),
        ),
    ],
)
def test_the_weights_of_terms_count(loss, derivative):
    model, targets = nn.Linear(4, 1), (LABELS == 1).float()[:, None]
    expected = derivative(model(ROWS).detach(), targets).sum()
    assert np.allclose(bias_gradient(model, loss, targets), expected, atol=1e-4)


def test_a_weighted_mean_written_by_hand_is_refused():
    def loss(outputs, labels):
        weights = torch.tensor([1.0, 1.0, 9.0])[labels]
        return (weights * F.cross_entropy(outputs, labels, reduction="none")).sum() / weights.sum()

    with pytest.raises(ValueError, match="cancels the weight"):
        hg.person_gradients(nn.Linear(4, 3), loss, ROWS, LABELS)


def cox(outputs, targets, floor=0.0):
    order = targets[:, 0].argsort(descending=True)
    risks, events = outputs[order, 0], targets[order, 1]
    return -((risks - (risks.exp().cumsum(0) + floor).log()) * events).sum() / events.sum().clamp(min=1)


COMPARING = {
    "cox": cox,
    "cox with a floor": partial(cox, floor=1e-7),
    "ranking": lambda z, y: (F.softplus(z[:, :1].T - z[:, :1]) * (y[:, :1] > y[:, :1].T)).mean(),
    "contrastive": lambda z, y: F.cross_entropy(z @ z.T, torch.arange(len(z))),
    "correlation": lambda z, y: -((z - z.mean(0)) * (y - y.mean(0))).mean() / z[:, 0].std(),
}
PARTLY_COMPARING = {
    "cox and a penalty": lambda z, y: cox(z, y) + 0.01 * z.square().mean(),
    "cox and a second task": lambda z, y: cox(z, y) + F.binary_cross_entropy_with_logits(z[:, 1], y[:, 1]),
    "cox through a mask": lambda z, y: -(z[:, 0] - z[:, 0].logcumsumexp(0))[y[:, 1] == 1].mean(),
}


@pytest.mark.parametrize(
    ("name", "people"),
    [(name, None) for name in COMPARING | PARTLY_COMPARING] + [(name, list("aabbcd")) for name in COMPARING],
)
def test_a_loss_that_compares_people_is_refused_whatever_the_rows_hold(name, people):
    rows, targets = torch.full((6, 4), torch.nan), torch.full((6, 2), torch.nan)
    with torch.no_grad(), pytest.raises(ValueError, match=r"compares? rows with each other"):
        hg.person_gradients(
            nn.Linear(4, 2), (COMPARING | PARTLY_COMPARING)[name], rows, targets, people=people
        )


def dice(outputs, masks):
    chances = outputs.sigmoid()
    return 1 - (2 * (chances * masks).sum() + 1) / (chances.sum() + masks.sum() + 1)


def focal(outputs, labels):
    losses = F.cross_entropy(outputs, labels, reduction="none")
    return (WEIGHTS[labels] * (1 - (-losses).exp()) ** 2 * losses).mean()


REGRESSIONS = nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.PoissonNLLLoss, nn.SoftMarginLoss, nn.BCEWithLogitsLoss
# Each loss, a row's number of outputs, and its target.
SOUND = [
    *((kind(), 3, torch.ones(3)) for kind in (*REGRESSIONS, nn.MultiLabelSoftMarginLoss, nn.BCELoss)),
    (nn.KLDivLoss(reduction="batchmean"), 3, torch.ones(3)),
    (nn.MultiMarginLoss(weight=WEIGHTS), 3, torch.tensor(1)),
    (nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.1), 3, torch.tensor(1)),
    (nn.MSELoss(), 1, torch.tensor(1.0)),  # which a batch would broadcast
    (focal, 3, torch.tensor(1)),
    (dice, 400, torch.ones(400)),
    (lambda z, y: F.mse_loss(z, y).sqrt(), 1, torch.ones(1)),
    (lambda z, y: F.cross_entropy(z.view(-1, 3), y.view(-1), ignore_index=0), 15, torch.ones(5).long()),
    (lambda z, y: F.mse_loss(z + torch.randn_like(z), y), 1, torch.ones(1)),
    (lambda z, y: (z - y.log()).square().mean(), 1, torch.ones(1)),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("loss", "outputs", "target"), SOUND)
def test_a_loss_that_serves_one_person_is_accepted(loss, outputs, target):
    model = nn.Sequential(nn.Linear(4, outputs), nn.Sigmoid())
    gradients = hg.person_gradients(model, loss, ROWS, target.expand(6, *target.shape))
    assert clipped_sum(gradients, Layout.of(model), 1, 1).total.any()


def test_the_probe_reads_a_model_with_several_outputs_and_leaves_the_seed_alone():
    class TwoHeads(nn.Linear):
        def forward(self, rows):
            outputs = F.dropout(super().forward(rows))
            return {"risk": outputs[:, :1], "rest": (outputs[:, 1:],)}

    model, state = TwoHeads(4, 3), torch.get_rng_state()
    with pytest.raises(ValueError, match="compares rows"):
        hg.person_gradients(model, lambda z, y: cox(z["risk"], y), ROWS, ROWS[:, :2])
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("batch_size", [None, 1])
def test_class_weights_count_in_a_models_own_loss(batch_size):
    class Scored(nn.Linear):
        def forward(self, rows, labels):
            return {"loss": F.cross_entropy(super().forward(rows), labels, WEIGHTS)}

    model = Scored(4, 3)
    update = hg.person_gradients(model, None, {"rows": ROWS}, LABELS, batch_size=batch_size)
    errors = (F.linear(ROWS, model.weight, model.bias).softmax(1) - torch.eye(3)[LABELS]).detach()
    found = 1e6 * clipped_sum(update, Layout.of(model), 1e6, 1).total[:3]
    assert np.allclose(found, WEIGHTS[LABELS] @ errors, atol=1e-4)
