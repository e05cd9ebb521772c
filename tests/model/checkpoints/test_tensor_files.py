import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import hushgrad as hg
from hushgrad.model.checkpoints.tensor_files import open_tensors, read_tensors, write_tensors
from support.exchange import gaussian


@pytest.mark.parametrize("name", ["model.safetensors", "model.npz"])
@pytest.mark.parametrize("metadata", [{}, {"format": "pt", "note": "größer\n"}])
def test_metadata_is_kept(tmp_path, name, metadata):
    write_tensors(tmp_path / name, {"w": gaussian(3)}, metadata)
    assert open_tensors(tmp_path / name)[1] == metadata
    np.testing.assert_equal(read_tensors(tmp_path / name), {"w": gaussian(3)})


def test_float8_and_metadata_go_to_and_from_pytorch(tmp_path):
    tensors = {
        "base": torch.tensor([0.5, -2]).to(torch.float8_e4m3fn),
        "w": torch.ones(2, dtype=torch.bfloat16),
    }
    safetensors.torch.save_file(tensors, tmp_path / "in", {"format": "pt"})
    arrays = read_tensors(tmp_path / "in")
    np.testing.assert_array_equal(arrays["base"], np.array([0.5, -2], ml_dtypes.float8_e4m3fn), strict=True)
    write_tensors(tmp_path / "out", arrays, open_tensors(tmp_path / "in")[1])
    assert (tmp_path / "out").read_bytes() == (tmp_path / "in").read_bytes()


@pytest.mark.parametrize("shape", [(10**8,), (10**14,), (10**10, 10**10), (10**30,)])
def test_a_small_npz_that_declares_a_huge_array_is_refused(tmp_path, shape):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("w.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with pytest.raises(hg.DataError, match=r"huge\.npz"):
        read_tensors(tmp_path / "huge.npz")
