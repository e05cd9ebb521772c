"""The mod. Every reply is built afresh here, from the few things that may leave the node."""

from contextlib import suppress
from functools import partial
from logging import ERROR
from pathlib import Path

from flwr.app import ArrayRecord, Context, Error, Message, MessageType, RecordDict
from flwr.app.message.message import make_message
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode
from flwr.supercore import log

from hushgrad.base.files import write_atomically
from hushgrad.errors import ChannelError, HushgradError, MessageError
from hushgrad.flower import records
from hushgrad.flower.app import App, run_app, run_redacted
from hushgrad.flower.node import PREFIX, Refusal, read_settings
from hushgrad.flower.records import Instruction

REPLICA_FILE = "model.replica"
SEE_LOG = "the cause is in the node's log"


def mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Send training results through hushgrad, under the node's own settings. Put it first in `mods`.

    The settings are the `hushgrad-` entries of the node's config (docs/flower.md). The mod raises nothing:
    a refusal or a failure becomes an error reply, and its cause goes to the node's log.

    Args:
        message: The server's request, as `Strategy` wrote it.
        context: The node's context. Only its `node_config` is trusted.
        call_next: The rest of the app, which sees an ordinary request.

    Returns:
        The reply. After training it holds the sealed update in place of the weights.

    Example:
        >>> import hushgrad.flower
        >>> from flwr.clientapp import ClientApp
        >>> app = ClientApp(mods=[hushgrad.flower.mod])
    """
    try:
        return Message(_answer(message, context, call_next), reply_to=message)
    except Exception as error:
        log(ERROR, "hushgrad: %s", error, exc_info=not isinstance(error, HushgradError))
        refusal = Error(ErrorCode.MOD_FAILED_PRECONDITION, f"hushgrad: {_reason(error)}")
        return Message(refusal, reply_to=message)


def _reason(error: Exception) -> str:
    """What the server is told. A private node's app never raises this far: see `run_redacted`."""
    if isinstance(error, ChannelError):
        return f"the second channel cannot be used; {SEE_LOG}"
    return str(error) if isinstance(error, HushgradError) else f"{type(error).__name__}; {SEE_LOG}"


def _answer(message: Message, context: Context, call_next: ClientAppCallable) -> RecordDict:
    node = read_settings(context.node_config)
    instruction = Instruction.find(message.content)
    training = message.metadata.message_type.partition(".")[0] == MessageType.TRAIN
    if instruction is None:
        if training:
            raise Refusal(
                "the server asked for an update with no codec; it must use hushgrad.flower.Strategy"
            )
        if node.private and not node.share_metrics:
            raise Refusal("this node answers nothing but private training rounds")
        return _evaluate(partial(call_next, message, context), node.private)

    model = _model(message.content, node.state)
    content = {name: record for name, record in message.content.items() if not name.startswith(PREFIX)}
    request = make_message(message.metadata, RecordDict(content | {instruction.arrays_key: model}))
    app = partial(call_next, request, context)
    if training:
        # Loads numba, which the other kinds of message can do without.
        from hushgrad.flower.upload import train

        return train(app, model, instruction.round_, node)
    private = node.private or instruction.private
    return RecordDict() if private and not node.share_metrics else _evaluate(app, private)


def _model(content: RecordDict, state: Path) -> ArrayRecord:
    if records.MODEL in content.array_records:
        return content.array_records[records.MODEL]
    from hushgrad.protocol.broadcast import Replica  # loads numba

    replica, path = Replica(), state / REPLICA_FILE
    # Only a copy of a public model. Without it this download may fail, and the server then sends it whole.
    with suppress(FileNotFoundError, MessageError):
        replica.apply(path.read_bytes())
    held = replica.version
    replica.apply(records.from_blob(content, records.DOWNLOAD))
    if replica.version != held:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, replica.snapshot(), private=True)
    return records.to_record(replica.weights)


def _evaluate(app: App, private: bool) -> RecordDict:
    """The reply to an evaluation or a query."""
    if private:
        return run_redacted(app, keep_arrays=False)
    content = run_app(app)
    if content.array_records:
        raise Refusal("the app's reply holds arrays, which may leave only as a training update")
    return RecordDict(dict(content))
