"""Errors for bad updates, messages, state and data. Bad settings raise `ValueError` instead."""


class HushgradError(Exception):
    """Base of every error that hushgrad raises on bad input.

    Example:
        >>> import hushgrad as hg
        >>> try:
        ...     hg.Round.from_bytes(b"not a round")
        ... except hg.HushgradError as error:
        ...     print(type(error).__name__)
        MessageError
    """


class UpdateError(HushgradError):
    """An update does not fit the round's model, or holds values that cannot be sent.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> round_ = hg.Round.open(hg.Plain(), like=np.zeros(2))
        >>> try:
        ...     hg.Plain().encode(np.array([1.0, np.nan]), round_)
        ... except hg.UpdateError as error:
        ...     print(type(error).__name__)
        UpdateError
    """


class MessageError(HushgradError):
    """A message, round or download is damaged, repeated or meant for someone else.

    Example:
        >>> import hushgrad as hg
        >>> try:
        ...     hg.Replica().apply(b"not a download")
        ... except hg.MessageError as error:
        ...     print(type(error).__name__)
        MessageError
    """


class BatchError(MessageError):
    """`Receiver.add_all` refused some messages, and added all the others.

    Attributes:
        refused: For the position of each refused message, its error.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> receiver = hg.Receiver(hg.Round.open(hg.Plain(), like=np.zeros(2)), hg.SecretKey.generate())
        >>> try:
        ...     receiver.add_all([b"not a message"])
        ... except hg.BatchError as error:
        ...     print(error.refused)
        {0: MessageError('this is not a hushgrad message')}
    """

    def __init__(self, refused: dict[int, MessageError]) -> None:
        super().__init__(refused)
        self.refused = refused

    def __str__(self) -> str:
        position, error = next(iter(self.refused.items()))
        return (
            f"{len(self.refused):,} of the messages could not be added, and any others were; "
            f"the first is at position {position:,}: {error}"
        )


class StateError(HushgradError):
    """A key, ledger or residual is damaged, or does not allow what was asked.

    Example:
        >>> import hushgrad as hg
        >>> try:
        ...     hg.PublicKey.from_bytes(b"not a key")
        ... except hg.StateError as error:
        ...     print(type(error).__name__)
        StateError
    """


class ChannelError(HushgradError):
    """The second channel cannot be reached. Nothing has changed, so the call can be repeated.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> from pathlib import Path
        >>> Path("a-file").touch()
        >>> round_ = hg.Round.open(hg.Plain(), like=np.zeros(2))
        >>> try:
        ...     hg.Sender(hg.Plain(), rule_channel="a-file/rules").send(np.ones(2), round_)
        ... except hg.ChannelError as error:
        ...     print(type(error).__name__)
        ChannelError
    """


class DataError(HushgradError):
    """A data or model file cannot be read, or can be read in more than one way.

    Example:
        >>> import hushgrad as hg
        >>> from pathlib import Path
        >>> from hushgrad.model.checkpoints.tensor_files import read_tensors
        >>> _ = Path("model.safetensors").write_text("not tensors")
        >>> try:
        ...     read_tensors(Path("model.safetensors"))
        ... except hg.DataError as error:
        ...     print(type(error).__name__)
        DataError
    """


class MisfitError(DataError):
    """A table contradicts what is expected of it. The message has a line for each misfit."""


class BudgetExceeded(HushgradError):
    """One more report would pass the sender's privacy budget.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> codec, update = hg.Private(epsilon=8, clip=1.0), np.zeros(10)
        >>> sender = hg.Sender(codec, to=hg.SecretKey.generate().public_key, budget=10, state=hg.Memory())
        >>> message = sender.send(update, hg.Round.open(codec, like=update))
        >>> try:
        ...     sender.send(update, hg.Round.open(codec, like=update))
        ... except hg.BudgetExceeded as error:
        ...     print(type(error).__name__)
        BudgetExceeded
    """
