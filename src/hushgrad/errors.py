"""Errors for bad updates, messages, state and data. Bad settings raise `ValueError` instead."""


class HushgradError(Exception):
    """Base of every error that hushgrad raises on bad input."""


class UpdateError(HushgradError):
    """An update does not fit the round's model, or holds values that cannot be sent."""


class MessageError(HushgradError):
    """A message, round or download is damaged, repeated or meant for someone else."""


class StateError(HushgradError):
    """A key, ledger or residual is damaged, or does not allow what was asked."""


class ChannelError(HushgradError):
    """The second channel cannot be reached. Nothing has changed, so the call can be repeated."""


class DataError(HushgradError):
    """A data or model file cannot be read, or can be read in more than one way."""


class BudgetExceeded(HushgradError):
    """One more report would pass the sender's privacy budget."""
