"""A node's answer to a round of training."""

from logging import ERROR

import numpy as np
from flwr.app import ArrayRecord, RecordDict
from flwr.supercore import log

from hushgrad.codecs.base import Codec
from hushgrad.errors import MessageError, UpdateError
from hushgrad.flower import records
from hushgrad.flower.app import App, run_app, run_redacted
from hushgrad.flower.node import PREFIX, NodeSettings, Refusal, in_node_config
from hushgrad.flower.records import Weights
from hushgrad.model.layout import Layout
from hushgrad.model.values import Values
from hushgrad.model.weights import subtract
from hushgrad.protocol.round import Round
from hushgrad.protocol.sender import Sender


def train(app: App, model: ArrayRecord, round_bytes: bytes, node: NodeSettings) -> RecordDict:
    round_ = Round.from_bytes(round_bytes)
    sender = _sender(round_.codec, node)
    answered = sender.has_answered(round_)
    if not answered:
        sender.check_budget(round_)
    base = _sent_weights(model, round_.layout)
    if node.private:
        update, extras = _private_result(app, base, round_.layout)
    else:
        update, extras = _result(run_app(app), base, round_.layout)
    if node.private and not node.share_metrics:
        extras = RecordDict()
    upload = sender.resend(round_) if answered else sender.send(update, round_)
    return RecordDict({**extras, records.UPLOAD: records.to_blob(upload)})


def _sender(codec: Codec, node: NodeSettings) -> Sender:
    if codec.private and not node.private:
        raise Refusal(f"the round asks for {codec.name}; set this node's {PREFIX}epsilon and {PREFIX}budget")
    try:
        return node.sender_for(codec)
    except MessageError as error:
        raise Refusal(in_node_config(error)) from error
    except (ValueError, OSError) as error:
        raise Refusal(f"this node's settings cannot be used: {in_node_config(error)}") from error


def _sent_weights(model: ArrayRecord, layout: Layout) -> Weights:
    """The model without its frozen and non-float entries, which a reply may also leave out."""
    unsent = {entry.name for entry in layout.with_role("frozen") + layout.with_role("integer")}
    return records.to_weights(ArrayRecord({name: a for name, a in model.items() if name not in unsent}))


def _result(content: RecordDict, base: Weights, layout: Layout) -> tuple[Weights, RecordDict]:
    """The update in an app's reply, and the records beside it."""
    trained = list(content.array_records.values())
    if len(trained) != 1:
        raise UpdateError(f"a training reply must hold exactly one ArrayRecord, not {len(trained)}")
    extras = RecordDict({**content.metric_records, **content.config_records})
    return subtract(_sent_weights(trained[0], layout), base), extras


def _private_result(app: App, base: Weights, layout: Layout) -> tuple[Weights, RecordDict]:
    """Whether training fails depends on the data. So a failure becomes an ordinary report of no change."""
    content = run_redacted(app)
    try:
        update, extras = _result(content, base, layout)
        # Checked before sending, as a send that is abandoned would show on the second channel.
        Values.of(update, layout).check()
    except Exception as error:
        log(ERROR, "hushgrad: reporting a zero update, and the server is not told why: %s", error)
        return {name: np.zeros_like(values) for name, values in base.items()}, RecordDict()
    return update, extras
