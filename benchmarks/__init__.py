"""Speed, memory and accuracy measurements. Run each as `python -m benchmarks.NAME`."""

import sys
from pathlib import Path

# Some use the tests' helpers, which import each other as `support`.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
