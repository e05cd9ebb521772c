import runpy
from pathlib import Path

import pytest
import torch

import hushgrad as hg

EXAMPLE = Path(__file__).parents[1] / "examples" / "three_hospitals.py"


def test_the_example_learns_and_uses_up_exactly_its_budget(tmp_path):
    torch.manual_seed(0)
    accuracy, hospitals = runpy.run_path(str(EXAMPLE))["main"](tmp_path)
    assert accuracy > 0.75
    for hospital in hospitals:
        assert hospital.sender.spent == 3
        with pytest.raises(hg.BudgetExceeded, match="has used 60"):
            hospital.sender.check_budget()
