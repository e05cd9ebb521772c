import runpy
from pathlib import Path

import pytest
import torch

EXAMPLE = Path(__file__).parents[1] / "examples" / "opacus_multilevel.py"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_example_learns_within_its_budget_on_few_bytes():
    torch.manual_seed(0)
    accuracy, epsilon, smaller = runpy.run_path(str(EXAMPLE))["main"]()
    assert accuracy > 0.8
    assert 7.5 < epsilon <= 8
    assert smaller > 20
