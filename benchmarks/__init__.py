"""Speed, memory and accuracy measurements. Run each as a module: `python -m benchmarks.speed`."""

import sys
from pathlib import Path

# Some use the tests' helpers, which import each other as `support`.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
