import pytest

from hushgrad.model.checkpoints.tensor_files import write_tensors
from support.file_rounds import model, succeeds


@pytest.fixture
def office(tmp_path, monkeypatch):
    """An empty home, and a working directory with the receiver's keys and three unrelated models."""
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    succeeds("keygen -o server")
    for seed, name in enumerate(["base", "a", "b"]):
        write_tensors(f"{name}.safetensors", model(seed))
