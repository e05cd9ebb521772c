"""Coverage-guided fuzzing of one parser, with numba's bounds checks on (`pip install atheris`).

    python -m fuzz TARGET [libFuzzer options, such as -runs=1000000]

A run stops at the first crash, at an input that takes 10 s, or at 2 GB of memory, and saves that input.
"""

import os
import re
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import atheris

# Checked kernels must not share a cache with unchecked ones.
SCRATCH = Path(tempfile.mkdtemp(prefix="hushgrad-fuzz-"))
os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(SCRATCH / "kernels"))


def main():
    # Numba compiles from bytecode, so kernels cannot be instrumented.
    package = Path(find_spec("hushgrad").origin).parent
    kernels = [
        ".".join(path.relative_to(package.parent).with_suffix("").parts)
        for path in package.rglob("*.py")
        if re.search(r"^@(kernel|intrinsic)", path.read_text(), re.MULTILINE)
    ]
    with atheris.instrument_imports(include=["hushgrad"], exclude=kernels):
        from fuzz.targets import TARGETS

        if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
            sys.exit(f"name a target: {', '.join(TARGETS)}")
        target = TARGETS[sys.argv[1]]()
        corpus = SCRATCH / "corpus"
        corpus.mkdir()
        for index, example in enumerate(target.examples):
            target.feed(example)
            (corpus / str(index)).write_bytes(example)
    limits = ["-timeout=10", "-rss_limit_mb=2048", f"-artifact_prefix={SCRATCH}/"]
    # Left to itself the fuzzer shrinks its inputs until most fail the first length check.
    whole_inputs = ["-reduce_inputs=0", "-len_control=0"]
    atheris.Setup([sys.argv[0], *limits, *whole_inputs, *sys.argv[2:], str(corpus)], target.feed)
    atheris.Fuzz()


main()
