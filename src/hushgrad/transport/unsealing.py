"""Checking the signatures and opening the sealed rules of many short messages, on several cores.

`cryptography` holds the GIL through HPKE, so the other cores are reached by processes. Each runs this module.
`multiprocessing` would instead run the user's script again, or fork beneath its threads.
"""

import os
import subprocess
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from typing import IO

from hushgrad.base.buffers import Buffer
from hushgrad.base.framing import join_parts, split_parts
from hushgrad.base.threads import core_count
from hushgrad.errors import MessageError
from hushgrad.transport.envelope import Envelope, unseal
from hushgrad.transport.keys import SecretKey
from hushgrad.transport.masks import RULE_BYTES

# In a longer message, the rule is a small part of the work.
_LONGEST = 1 << 14
# A process takes about as long to start as this many rules take to open.
_RULES_PER_PROCESS = 3000
# Opening this many in a row, apart from decoding them, keeps the code of each job in the cache.
_RUN = 128
_LENGTH_BYTES = 2
_NO_RULE = bytes(RULE_BYTES)


def verified_rules(
    messages: Sequence[object], key: SecretKey, round_id: bytes
) -> Generator[bytes | None, None, None]:
    """Each message's rule, if that is sealed inside it and any signature is right. Close it after use.

    None decides nothing: the message is then opened in the usual way, which names any fault.
    """
    short = [each if isinstance(each, Buffer) and len(each) <= _LONGEST else b"" for each in messages]
    count = min(core_count(), sum(map(bool, short)) // _RULES_PER_PROCESS)
    with ExitStack() as running:
        rules = _in_runs(short, key, round_id)
        # A frozen program's executable is that program, not Python.
        if count > 1 and sys.executable and not hasattr(sys, "frozen"):
            with suppress(OSError):
                rules = _from_processes(short, key, round_id, [_start(running) for _ in range(count)])
        for rule in rules:
            yield rule if len(rule) == RULE_BYTES and rule != _NO_RULE else None


def _rule(message: Buffer, key: SecretKey, round_id: bytes) -> bytes:
    with suppress(MessageError):
        envelope = Envelope.parse(message)
        if not envelope.by_channel:
            envelope.verify_signature(round_id)
            return unseal(envelope.carried, key, round_id + envelope.header)
    return _NO_RULE


def _in_runs(messages: Sequence[Buffer], key: SecretKey, round_id: bytes) -> Iterator[bytes]:
    for start in range(0, len(messages), _RUN):
        yield from [_rule(message, key, round_id) for message in messages[start : start + _RUN]]


def _start(running: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    """A process's input and output. It finds the same packages as this one, and leaves Ctrl-C to it."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        start_new_session=True,
    )
    running.enter_context(process)
    running.callback(process.kill)
    assert process.stdin and process.stdout
    return process.stdin, process.stdout


def _from_processes(
    messages: Sequence[Buffer], key: SecretKey, round_id: bytes, pipes: list[tuple[IO[bytes], IO[bytes]]]
) -> Iterator[bytes]:
    """Messages are dealt out in turn, so that rules come back in order while every process works."""
    for first, (job, _) in enumerate(pipes):
        with job:
            job.write(join_parts([key.raw, round_id, *messages[first :: len(pipes)]], _LENGTH_BYTES))
    return (rules.read(RULE_BYTES) for _, rules in islice(cycle(pipes), len(messages)))


if __name__ == "__main__":
    _key, _round_id, *_messages = split_parts(sys.stdin.buffer.read(), _LENGTH_BYTES, sys.maxsize)
    with os.fdopen(sys.stdout.fileno(), "wb", _RUN * RULE_BYTES) as _output:
        _output.writelines(_in_runs(_messages, SecretKey(bytes(_key)), bytes(_round_id)))
