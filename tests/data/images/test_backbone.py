import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn import functional

import hushgrad as hg
from hushgrad.data.images import backbone
from hushgrad.data.images.backbone import Backbone
from hushgrad.data.images.embedding import pictures_in
from support.cli import run
from support.pictures import write_folder

PICTURES = np.random.default_rng(0).integers(0, 256, (2, 3, 32, 32), np.uint8)
MEAN, DEVIATION = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
PIXELS = (
    (torch.tensor(PICTURES).movedim(1, 3) / 255 - torch.tensor(MEAN)) / torch.tensor(DEVIATION)
).movedim(3, 1)
SMALL = {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 1], "layer_type": "basic"}


def saved(model, folder):
    model.save_pretrained(folder)
    preparation = {"size": {"shortest_edge": 32}, "image_mean": MEAN, "image_std": DEVIATION}
    (folder / "preprocessor_config.json").write_text(json.dumps(preparation))
    return model.eval()


def edit(folder, **lines):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | lines))


@pytest.fixture
def resnet(tmp_path):
    torch.manual_seed(0)
    return saved(
        transformers.ResNetForImageClassification(transformers.ResNetConfig(**SMALL)), tmp_path / "net"
    )


def test_the_embeddings_are_what_the_models_own_classifiers_take(resnet, tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    vit = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, **sizes))
    for model, name in ((resnet, "net"), (saved(vit, tmp_path / "vit"), "vit")):
        rows = torch.from_numpy(Backbone(tmp_path / name).embedded(PICTURES))
        torch.testing.assert_close(model.classifier(rows), model(PIXELS).logits)


def test_a_resnet_of_timm_is_that_of_the_paper(tmp_path, monkeypatch):
    monkeypatch.setitem(backbone._TIMM_DEPTHS, "resnet18", [2, 1, 1, 1])
    tensors = {}

    def layer(flow, conv, norm, width, size, stride):
        tensors[f"{conv}.weight"] = weight = torch.randn(width, flow.shape[1], size, size) / 30
        own = dict(zip(("running_mean", "running_var", "weight", "bias"), torch.rand(4, width), strict=True))
        tensors.update({f"{norm}.{name}": each.clone() for name, each in own.items()})
        tensors[f"{norm}.num_batches_tracked"] = torch.tensor(1)
        return functional.batch_norm(functional.conv2d(flow, weight, None, stride, size // 2), **own)

    flow = functional.max_pool2d(layer(PIXELS, "conv1", "bn1", 64, 7, 2).relu(), 3, 2, 1)
    for name, width, stride in [
        ("1.0", 64, 1),
        ("1.1", 64, 1),
        ("2.0", 128, 2),
        ("3.0", 256, 2),
        ("4.0", 512, 2),
    ]:
        block = f"layer{name}"
        inner = layer(flow, f"{block}.conv1", f"{block}.bn1", width, 3, stride).relu()
        if stride > 1:
            flow = layer(flow, f"{block}.downsample.0", f"{block}.downsample.1", width, 1, stride)
        flow = (flow + layer(inner, f"{block}.conv2", f"{block}.bn2", width, 3, 1)).relu()
    save_file(tensors, tmp_path / "model.safetensors")
    own = {"input_size": [3, 32, 32], "mean": MEAN, "std": DEVIATION}
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": own}))
    expected = flow.mean((2, 3)).numpy()
    np.testing.assert_allclose(Backbone(tmp_path).embedded(PICTURES), expected, atol=1e-4 * expected.max())


def test_code_that_a_folder_names_is_not_run(resnet, tmp_path):
    folder = tmp_path / "net"
    expected = Backbone(folder).embedded(PICTURES)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(folder, auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    np.testing.assert_array_equal(Backbone(folder).embedded(PICTURES), expected)
    edit(folder, model_type="own")
    with pytest.raises(hg.DataError, match="is of the type 'own'"):
        Backbone(folder)
    assert not (tmp_path / "ran").exists()


def test_absent_weights_are_not_made_up(resnet, tmp_path):
    path = tmp_path / "net/model.safetensors"
    save_file({name: each for name, each in load_file(path).items() if "embedder.conv" not in name}, path)
    with pytest.raises(hg.DataError, match="lacks 1 of its tensors"):
        Backbone(path.parent).embedded(PICTURES)
    path.rename(path.with_name("pytorch_model.bin"))
    with pytest.raises(hg.DataError, match=r"has no model\.safetensors"):
        Backbone(path.parent)


def test_a_network_that_cannot_give_features_is_refused_before_any_picture_is_read(resnet, tmp_path):
    path = tmp_path / "net/model.safetensors"
    save_file({name: each * np.nan for name, each in load_file(path).items()}, path)
    saved(transformers.ResNetModel(transformers.ResNetConfig(num_channels=1, **SMALL)), tmp_path / "grey")
    for name, message in (("net", "not finite"), ("grey", "does not take")):
        with pytest.raises(hg.DataError, match=message):
            pictures_in("file", tmp_path / name)


def test_a_study_and_its_model_take_only_the_backbone_that_they_pin(resnet, tmp_path, no_charts):
    sites = [write_folder(tmp_path / name, 20, seed) for seed, name in enumerate(("north", "south"))]
    folder, other, path = tmp_path / "net", tmp_path / "other", tmp_path / "study.toml"
    assert run("study", "new", sites[0], "--backbone", folder, "--rounds", 1, "-o", path).code == 0
    assert Backbone(folder).digest in path.read_text() and str(folder) not in path.read_text()
    model = hg.Study.load(path).simulate(sites, backbone=shutil.copytree(folder, other)).model
    assert model.predict_proba(sites[0], backbone=folder).shape == (20, 2)
    weights = (other / "model.safetensors").read_bytes()
    (other / "model.safetensors").write_bytes(weights[:-1] + bytes([weights[-1] ^ 1]))
    for use in (hg.Study.load(path).check, model.predict):
        with pytest.raises(hg.DataError, match="Name its folder with `backbone`"):
            use(sites[0])
        with pytest.raises(hg.DataError, match=f"holds {Backbone(other).digest}"):
            use(sites[0], backbone=other)
