"""Seeds the operating system's random bytes, so that each test repeats and a failure can be replayed."""

import os
import random
import sys

import scipy.stats  # noqa: F401 (its first import draws random bytes, which would shift a test's)

SEED = os.environ.get("HUSHGRAD_TEST_SEED", "")
_source = random.Random(SEED)


def replace_urandom():
    os.urandom = random._urandom = _source.randbytes  # `secrets` reads the second
    # A child must not repeat its parent's draws, or its siblings'.
    os.register_at_fork(after_in_child=_source.seed)


def restart(name):
    """Make the draws from here on depend on `SEED` and the name alone."""
    _source.seed(f"{SEED} {name}")
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(_source.getrandbits(63))
