"""A node's answer to a round: of training, or of a group's evaluation."""

import re
from logging import ERROR, INFO
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, RecordDict
from flwr.common import log

from hushgrad.errors import UpdateError
from hushgrad.flower import metric_sums, records
from hushgrad.flower.client.blanks import Blanks
from hushgrad.flower.client.gradients import fitting_round
from hushgrad.flower.client.handover import receiving_gradients
from hushgrad.flower.client.node_config import NodeSettings, Refusal, naming_settings
from hushgrad.flower.client.users_app import App, CodeFault, NoReply, redacting, run_app
from hushgrad.flower.records import Instruction, Weights
from hushgrad.model.weights.arithmetic import subtract
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.values import Values
from hushgrad.protocol.round import Round
from hushgrad.protocol.sender import Sender
from hushgrad.transport.group import Group

# What torch.compile, DataParallel and Opacus put into the names of a model that they wrap.
_WRAPPERS = re.compile(r"^(_orig_mod\.|_?module\.)+|(?<=\.)_orig_mod\.")


def train(app: App, model: ArrayRecord, instruction: Instruction, node: NodeSettings) -> RecordDict:
    """All that can be refused without the data is refused before the app runs."""
    round_, sender = _joined(instruction, node)
    base, answered = _base(model, round_, instruction), sender.has_answered(round_)
    if answered and (node.private or node.group):
        return _reply(sender.resend(round_))
    if node.private:
        return _train_privately(app, model, base, instruction, round_, sender, node)
    sender.check_budget(round_)
    if node.group:
        with redacting():
            update, content = _trained(app, base, round_.layout, gradients=False)
        reply = _send_with_metrics(update, content, instruction, round_, sender)
    else:
        update, content = _trained(app, base, round_.layout, gradients=False)
        message = sender.resend(round_) if answered else sender.send(update, round_)
        reply = _reply(message, **content.metric_records, **content.config_records)
    if (unsent := sender.unsent) is not None:
        log(
            INFO,
            "hushgrad: %.0f%% of this node's update is still unsent, and waits for later rounds",
            100 * unsent,
        )
    return reply


def evaluate(app: App, instruction: Instruction, node: NodeSettings) -> RecordDict:
    """A member's metrics, as its message in a round that holds nothing else."""
    round_, sender = _joined(instruction, node)
    if not round_.group or round_.codec.private:
        raise Refusal("only the method secure sums an evaluation")
    if sender.has_answered(round_):
        return _reply(sender.resend(round_))
    sender.check_budget(round_)
    with redacting():
        content = run_app(app)
    return _send_with_metrics({}, content, instruction, round_, sender)


def _joined(instruction: Instruction, node: NodeSettings) -> tuple[Round, Sender]:
    round_ = Round.from_bytes(instruction.round_)
    with naming_settings():
        sender = node.sender_for(round_.codec)
        round_.require_group(Group.load(node.group) if node.group else None)
    return round_, sender


def _reply(message: bytes, /, **extras: Any) -> RecordDict:
    return RecordDict({**extras, records.UPLOAD: records.to_blob(message)})


def _base(model: ArrayRecord, round_: Round, instruction: Instruction) -> Weights:
    """The weights that the app will start from, if they are the round's and fit for training."""
    base, summed = _sent_weights(model, round_.layout), metric_sums.TENSOR in round_.layout.by_name
    round_.check_weights(base | (metric_sums.zeros(instruction.metrics) if summed else {}))
    for name, values in base.items():
        if np.isnan(values).any():
            raise UpdateError(f"the server's tensor {name!r} holds NaN")
    return base


def _sent_weights(model: ArrayRecord, layout: Layout) -> Weights:
    """The model without its frozen and non-float entries, which a reply may also leave out."""
    if not model.keys() <= layout.by_name.keys():
        own = {_WRAPPERS.sub("", name): name for name in layout.by_name}
        renamed = {own.get(_WRAPPERS.sub("", name), name): array for name, array in model.items()}
        model = (
            ArrayRecord(renamed) if len(renamed) == len(model) and len(own) == len(layout.entries) else model
        )
    unsent = {entry.name for entry in layout.with_role("frozen") + layout.with_role("integer")}
    return records.to_weights(ArrayRecord({name: a for name, a in model.items() if name not in unsent}))


def _trained(app: App, base: Weights, layout: Layout, gradients: bool) -> tuple[Any, RecordDict]:
    """Run the app. Returns its update or the gradients that it hands over, and its reply."""
    with receiving_gradients() as handed:
        content = run_app(app)
    trained = list(content.array_records.values())
    if handed and not gradients:
        raise CodeFault("the app gives gradients; the strategy needs SecureDP and a learning_rate for them")
    if handed:
        return handed[0], content
    if len(trained) != 1:
        raise UpdateError(
            f"a training reply must hold exactly one ArrayRecord of weights, not {len(trained)}"
        )
    if gradients:
        raise CodeFault(
            "the app returns trained weights, in which no person's part can be clipped; under a "
            "learning_rate it must return hushgrad.flower.gradient_reply(...) or, from a NumPyClient's fit, "
            "hushgrad.flower.gradient_result(...)"
        )
    return subtract(_sent_weights(trained[0], layout), base), content


def _send_with_metrics(
    update: Weights, content: RecordDict, instruction: Instruction, round_: Round, sender: Sender
) -> RecordDict:
    with redacting((UpdateError, ValueError)):
        metrics, weight = metric_sums.written(content, instruction)
        return _reply(sender.send(update | {metric_sums.TENSOR: metrics}, round_, weight))


def _train_privately(
    app: App,
    model: ArrayRecord,
    base: Weights,
    instruction: Instruction,
    round_: Round,
    sender: Sender,
    node: NodeSettings,
) -> RecordDict:
    blanks = Blanks(node, sender, round_)
    blanks.check_budget()
    gradients = instruction.gradients and round_.group is not None
    try:
        update, content = _trained(app, base, round_.layout, gradients)
        if gradients:
            update = fitting_round(update, model, round_)
            # People's gradients are worked out within the send, so the app's code can still fail there.
            return _reply(sender.send(update, round_))
        # Checked before sending, as a send that is abandoned would show on the second channel.
        Values.of(update, round_.layout).check()
    except CodeFault:
        raise
    except (Exception, SystemExit) as error:
        # Under local privacy the node is one person, so even a missing reply must not show.
        if isinstance(error, NoReply) and round_.group:
            raise
        if node.share_metrics:
            # The missing metrics would show the failure anyway.
            with redacting():
                raise
        log(ERROR, "hushgrad: kept from the server: %s", error)
        return _reply(blanks.send())
    return _reply(sender.send(update, round_), **(content.metric_records if node.share_metrics else {}))
