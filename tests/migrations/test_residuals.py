import json
from pathlib import Path

import numpy as np

import hushgrad as hg


def test_a_residual_is_carried_on_though_its_statistics_now_travel_exactly(key, tmp_path):
    """Release 0.1.0 wrote this state, for a kernel, a BatchNorm in Keras's order and another kernel."""
    stored = json.loads((Path(__file__).parents[1] / "vectors" / "v1-keras-residual.json").read_text())
    for name, content in stored["files"].items():
        (tmp_path / name).write_bytes(bytes.fromhex(content))
    zeros = total = [np.zeros(np.shape(unsent), np.float32) for unsent in stored["unsent"]]
    sender = hg.Sender(hg.Ternary(), key.public_key, state=tmp_path)
    for _ in range(20):
        round_ = hg.Round.open(hg.Ternary(), like=zeros)
        receiver = hg.Receiver(round_, key)
        receiver.add(sender.send(zeros, round_))
        total = hg.add(total, receiver.mean())
    for kernel in (0, 5):
        np.testing.assert_allclose(total[kernel], stored["unsent"][kernel], atol=1e-5)
    assert not np.any(total[1:5])
    assert len(list(tmp_path.glob("residual-*"))) == 1
