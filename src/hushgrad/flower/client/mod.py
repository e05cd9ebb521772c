"""The mod. Every reply is built afresh here, from the few things that may leave the node."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from logging import ERROR
from pathlib import Path

from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, MessageType, RecordDict
from flwr.common import log
from flwr.common.constant import ErrorCode

from hushgrad.base.files import write_atomically
from hushgrad.errors import ChannelError, HushgradError, MessageError
from hushgrad.flower import records
from hushgrad.flower.client.legacy_client import call_either_kind
from hushgrad.flower.client.node_config import (
    PREFIX,
    SEE_LOG,
    NodeSettings,
    Refusal,
    in_node_config,
    naming_settings,
    read_settings,
)
from hushgrad.flower.client.users_app import App, redacting, run_app
from hushgrad.flower.records import Instruction
from hushgrad.transport.keys import SecretKey

REPLICA_FILE = "model.replica"


def mod(message: Message, context: Context, call_next: Callable[[Message, Context], Message]) -> Message:
    """Send training results through hushgrad, under the node's own settings. Put it first in `mods`.

    The settings are the `hushgrad-` node config entries (docs/reference/flower.md). The mod raises nothing:
    a refusal or a failure becomes an error reply, and its cause goes to the node's log.

    Args:
        message: The server's request, as `Strategy` wrote it.
        context: The node's context. Only its `node_config` is trusted.
        call_next: The rest of the app, which sees an ordinary request. It may be a `NumPyClient`.

    Returns:
        The reply. After training it holds the sealed update in place of the weights.

    Example:
        >>> import hushgrad.flower
        >>> from flwr.clientapp import ClientApp
        >>> app = ClientApp(mods=[hushgrad.flower.mod])
    """

    def call(content: RecordDict) -> Message:
        return call_next(records.with_content(message, content), context)

    try:
        return Message(_answer(message, read_settings(context.node_config), call), reply_to=message)
    except Exception as error:
        log(ERROR, "hushgrad: %s", in_node_config(error), exc_info=not isinstance(error, HushgradError))
        refusal = Error(ErrorCode.MOD_FAILED_PRECONDITION, f"hushgrad: {_reason(error)}")
        return Message(refusal, reply_to=message)


def _reason(error: Exception) -> str:
    """What the server is told. The app of a private node or a member never raises this far."""
    if isinstance(error, ChannelError):
        return f"the second channel cannot be used; {SEE_LOG}"
    if isinstance(error, HushgradError):
        return in_node_config(error)
    return f"{type(error).__name__}; {SEE_LOG}"


def _answer(message: Message, node: NodeSettings, call: Callable[[RecordDict], Message]) -> RecordDict:
    content, category = message.content, message.metadata.message_type.partition(".")[0]
    if records.ROLL_CALL in content or records.KEEPER_REQUEST in content:
        return _answer_for_group(content, node)
    if (instruction := Instruction.find(content)) is None:
        return _answer_uninstructed(partial(call, content), category, node)

    model, training = _model(content, node.state), category == MessageType.TRAIN
    request = RecordDict({name: record for name, record in content.items() if not name.startswith(PREFIX)})
    request[instruction.arrays_key] = model
    app = partial(call_either_kind, call, request, instruction.arrays_key, training, instruction.legacy)
    if training or instruction.round_:
        # Loads the codecs, which the other kinds of message can do without.
        from hushgrad.flower.client import upload

        return (
            upload.train(app, model, instruction, node)
            if training
            else upload.evaluate(app, instruction, node)
        )
    private = node.private or instruction.private
    if private and not node.share_metrics:
        return RecordDict()
    return _in_the_clear(app, category, node, private)


def _answer_for_group(content: RecordDict, node: NodeSettings) -> RecordDict:
    if not (node.group and node.identity):
        raise Refusal(f"the server asks for a party to its group, and this node has no {PREFIX}group")
    with naming_settings():
        if records.ROLL_CALL in content:
            signer = SecretKey.load(node.identity).public_key.signer
            return RecordDict({records.ROLL_CALL: ConfigRecord({"signer": signer})})
        keeper = node.keeper()
    answer = keeper.answer(records.from_blob(content, records.KEEPER_REQUEST))
    return RecordDict({records.UPLOAD: records.to_blob(answer)})


def _answer_uninstructed(app: App, category: str, node: NodeSettings) -> RecordDict:
    if category == MessageType.TRAIN:
        raise Refusal("the server asked for an update with no codec; it must use hushgrad.flower.Strategy")
    if node.private and not node.share_metrics:
        raise Refusal("this node answers nothing but private training rounds")
    return _in_the_clear(app, category, node, node.private)


def _model(content: RecordDict, state: Path) -> ArrayRecord:
    if records.MODEL in content.array_records:
        return content.array_records[records.MODEL]
    from hushgrad.protocol.broadcast import Replica  # loads the codecs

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


def _in_the_clear(app: App, category: str, node: NodeSettings, private: bool) -> RecordDict:
    """The reply to an evaluation or a query that is in no secure sum."""
    if node.group:
        raise Refusal("this node is in a group, and answers nothing outside a secure sum")
    if private:
        with redacting():
            return RecordDict(dict(run_app(app).metric_records))
    content = run_app(app)
    if content.array_records and category != MessageType.EVALUATE:
        raise Refusal("the app's reply holds arrays, which may leave only as a training update")
    return RecordDict({**content.metric_records, **content.config_records})
