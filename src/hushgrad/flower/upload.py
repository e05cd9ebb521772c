"""A node's answer to a round of training."""

from logging import ERROR

import numpy as np
from flwr.app import ArrayRecord, RecordDict
from flwr.supercore import log

import hushgrad as hg
from hushgrad.codecs.base import Codec, PrivateCodec
from hushgrad.errors import UpdateError
from hushgrad.flower import records
from hushgrad.flower.app import App, openly, quietly
from hushgrad.flower.node import PREFIX, NodeSettings, Refusal
from hushgrad.flower.records import Weights
from hushgrad.model.layout import Layout
from hushgrad.model.values import Values
from hushgrad.protocol.round import Round
from hushgrad.protocol.sender import Sender


def train(app: App, model: ArrayRecord, round_bytes: bytes, node: NodeSettings) -> RecordDict:
    round_ = Round.from_bytes(round_bytes)
    sender = _sender(round_.codec, node)
    answered = sender.has_answered(round_)
    if not answered:
        sender.check_budget()
    base = _moving(model, round_.layout)
    if node.private:
        update, extras = _private_result(app, base, round_.layout)
    else:
        update, extras = _result(openly(app), base, round_.layout)
    if node.private and not node.share_metrics:
        extras = RecordDict()
    upload = sender.resend(round_) if answered else sender.send(update, round_)
    return RecordDict({**extras, records.UPLOAD: records.to_blob(upload)})


def _sender(codec: Codec, node: NodeSettings) -> Sender:
    _check_privacy(codec, node)
    try:
        return Sender(
            codec,
            to=hg.PublicKey.load(node.to) if node.to else None,
            rule_channel=node.rule_channel,
            mask=node.mask,
            budget=node.epsilon if node.budget is None else node.budget,
            delta=node.delta,
            state=node.state,
            identity=hg.SecretKey.load(node.identity) if node.identity else None,
        )
    except (ValueError, OSError) as error:
        raise Refusal(f"this node's settings cannot be used: {error}") from error


def _check_privacy(codec: Codec, node: NodeSettings) -> None:
    if not isinstance(codec, PrivateCodec):
        if node.private:
            raise Refusal(f"the server asked for {codec.name}, and this node accepts only private methods")
    elif not node.private:
        raise Refusal(
            f"the server asked for {codec.name}; set this node's {PREFIX}epsilon and {PREFIX}budget"
        )
    elif node.epsilon is not None and not codec.epsilon <= node.epsilon:
        raise Refusal(
            f"the server asked for epsilon {codec.epsilon}; this node allows {node.epsilon} a report"
        )


def _moving(model: ArrayRecord, layout: Layout) -> Weights:
    """The model without its frozen and non-float entries, which a reply may also leave out."""
    still = {entry.name for entry in layout.with_role("frozen") + layout.with_role("integer")}
    return records.to_weights(ArrayRecord({name: a for name, a in model.items() if name not in still}))


def _result(content: RecordDict, base: Weights, layout: Layout) -> tuple[Weights, RecordDict]:
    """The update in an app's reply, and the records beside it."""
    trained = list(content.array_records.values())
    if len(trained) != 1:
        raise UpdateError(f"a training reply must hold exactly one ArrayRecord, not {len(trained)}")
    extras = RecordDict({**content.metric_records, **content.config_records})
    return hg.subtract(_moving(trained[0], layout), base), extras


def _private_result(app: App, base: Weights, layout: Layout) -> tuple[Weights, RecordDict]:
    """Whether training fails depends on the data. So a failure becomes an ordinary report of no change."""
    content = quietly(app)
    try:
        update, extras = _result(content, base, layout)
        # Checked before sending, as a send that is abandoned would show on the second channel.
        Values.of(update, layout).check()
    except Exception as error:
        log(ERROR, "hushgrad: reporting a zero update, and the server is not told why: %s", error)
        return {name: np.zeros_like(values) for name, values in base.items()}, RecordDict()
    return update, extras
