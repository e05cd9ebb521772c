"""Hugging Face and PEFT folders."""

import errno
import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from hushgrad.model.checkpoints.checkpoint import Checkpoint
from hushgrad.model.checkpoints.tensor_files import open_tensors, read_tensors, write_tensors
from support.exchange import gaussian
from support.file_rounds import facts, fails, succeeds

pytestmark = pytest.mark.usefixtures("office")

ADDRESS = "--round r --to server.pub"
MERGE = "merge r m --key server.key"
BUFFERS = {
    "h.0.attn.bias": np.tri(4, dtype=np.float32)[None, None],
    "h.0.attn.masked_bias": np.array(-1e4, np.float32),
}


def weights(seed):
    shapes = {"wte.weight": (50, 8), "h.0.attn.c_attn.weight": (8, 24), "h.0.ln.bias": (8,), "empty": (0, 2)}
    return {name: gaussian(*shape, seed=seed) for name, shape in shapes.items()}


def save(folder, tensors, shards=1, stem="model", **config):
    folder = Path(folder)
    folder.mkdir()
    files = [f"{stem}-{index + 1:05}-of-{shards:05}.safetensors" for index in range(shards)]
    files = files if shards > 1 else [f"{stem}.safetensors"]
    places = {name: files[index % shards] for index, name in enumerate(tensors)}
    for file in files:
        write_tensors(
            folder / file, {n: a for n, a in tensors.items() if places[n] == file}, {"format": "pt"}
        )
    if shards > 1:
        (folder / f"{stem}.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "config.json").write_text(json.dumps({"vocab_size": 50, **config}))


def load(folder):
    return {n: a for file in Path(folder).glob("*.safetensors") for n, a in read_tensors(file).items()}


def assert_weights(actual, desired):
    assert actual.keys() == desired.keys()
    for name in desired:
        np.testing.assert_allclose(actual[name], desired[name], atol=1e-6, strict=True)


def play(output="new", options=""):
    succeeds(f"round old --method plain {options} -o r")
    succeeds(f"pack trained --base old {ADDRESS} -o m")
    succeeds(f"{MERGE} --base old -o {output}")


@pytest.mark.parametrize("pieces", ["", "--piece-values 100"])
@pytest.mark.parametrize(("ours", "theirs"), [(1, 1), (3, 1), (1, 2), (3, 2)])
def test_either_side_may_be_sharded_differently(ours, theirs, pieces):
    save("old", weights(0), ours)
    save("trained", weights(1), theirs)
    names = {path.name for path in Path("old").iterdir()}
    for name in ("pytorch_model.bin", "pytorch_model.bin.index.json", "server.key"):
        Path("old", name).touch()
    play(options=pieces)
    assert {path.name for path in Path("new").iterdir()} == names
    assert_weights(load("new"), weights(1))
    assert all(open_tensors(file)[1]["format"] == "pt" for file in Path("new").glob("*.safetensors"))
    assert len(facts("new")["files"]) == ours
    assert "as round 2" in succeeds("round new --method plain -o r").out


def test_an_adapters_folder_is_a_model_and_a_folder_can_become_a_file():
    save("old", weights(0), stem="adapter_model")
    save("trained", weights(1), stem="adapter_model")
    Path("old/1_Pooling").mkdir()
    Path("old/1_Pooling/config.json").touch()
    play()
    assert Path("new/1_Pooling/config.json").exists()
    assert_weights(read_tensors("new/adapter_model.safetensors"), weights(1))
    succeeds(f"{MERGE} --base old -o new.safetensors")
    assert_weights(read_tensors("new.safetensors"), weights(1))


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, name).write_text(text)


def listed(folder):
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()}


def test_only_the_models_own_files_go_into_a_merged_folder():
    save("old", weights(0), auto_map={"AutoModel": "modeling_own.Own"})
    save("trained", weights(1))
    own = "tokenizer.json vocab.txt merges.txt spiece.model generation_config.json LICENSE layers.py"
    own += " chat_template.jinja additional_chat_templates/tools.jinja 1_Pooling/config.json"
    write("old", dict.fromkeys(own.split(), "") | {"modeling_own.py": "from .layers import Block"})
    expected = listed("old")
    others = "train.json eval_predictions.txt README.md notes.md trainer_state.json run_config.json train.py"
    others += " patients.model 1_Pooling/rows.csv checkpoint-5/config.json"
    write("old", dict.fromkeys(others.split(), "private"))
    play()
    assert listed("new") == expected


def test_a_full_disk_names_the_file_that_was_being_copied(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    save("old", weights(0))
    monkeypatch.setattr("shutil.copyfileobj", full)
    with pytest.raises(OSError, match=r"config\.json"), Checkpoint(Path("old")).writing_like(Path("new"), {}):
        pass
    assert not list(Path().glob("*new*"))


@pytest.mark.parametrize("shards", [1, 2])
def test_beside_its_base_model_the_adapter_is_what_trains(shards):
    for seed, folder in enumerate(["old", "trained"]):
        save(folder, weights(7), shards)
        write_tensors(f"{folder}/adapter_model.safetensors", {"lora_A.weight": gaussian(2, 8, seed=seed)})
        write(folder, {"adapter_config.json": "{}"})
    play()
    assert facts("r")["values_sent"] == 16 and listed("new") == listed("old")
    assert_weights(load("new"), load("trained"))

    save("whole", weights(0))
    succeeds("round whole --method plain -o r")
    succeeds(f"pack whole --base whole {ADDRESS} -o m")
    succeeds(f"{MERGE} --base whole -o new")
    assert listed("new") == listed("whole")


@pytest.mark.parametrize("holder", ["old", "trained"])
def test_old_buffers_and_tied_copies_may_be_on_one_side_only(holder):
    def complete(seed):
        return weights(seed) | BUFFERS | {"lm_head.weight": weights(seed)["wte.weight"]}

    for seed, name in enumerate(["old", "trained"]):
        save(name, complete(seed) if name == holder else weights(seed))
    play()
    assert_weights(load("new"), complete(1) if holder == "old" else weights(1))
    assert facts("r")["values_sent"] == 600
    save("complete", complete(0))
    succeeds(f"{MERGE} --base complete -o new")
    assert_weights(load("new"), complete(1))


@pytest.mark.parametrize(
    ("changed", "cause"),
    [("h.0.attn.bias", "changed the buffer"), ("lm_head.weight", "are tied"), ("extra", "'extra'")],
)
def test_a_change_that_would_be_lost_is_refused(changed, cause):
    old = weights(0) | BUFFERS | {"lm_head.weight": weights(0)["wte.weight"]}
    save("old", old)
    save("trained", old | {changed: old.get(changed, old["h.0.ln.bias"]) + 1})
    succeeds("round old --method plain -o r")
    fails(f"pack trained --base old {ADDRESS} -o m", cause)


def test_untied_embeddings_stay_apart_and_a_narrower_buffer_is_unchanged():
    old = weights(0) | BUFFERS | {"lm_head.weight": weights(0)["wte.weight"]}
    new = old | {"lm_head.weight": gaussian(50, 8, seed=5)}
    save("old", old, tie_word_embeddings=False)
    save("trained", new | {name: array.astype(ml_dtypes.bfloat16) for name, array in BUFFERS.items()})
    play()
    assert_weights(load("new"), new)


def test_a_folder_is_replaced_whole_and_keeps_its_other_files():
    save("old", weights(0), 2)
    save("trained", weights(1))
    Path("old/.git").mkdir()
    play("old")
    assert_weights(load("old"), weights(1))
    assert Path("old/.git").is_dir() and not list(Path().glob(".old*"))
    fails(f"{MERGE} --base old -o old", "already holds")


def test_a_failed_merge_leaves_the_folder_as_it_was(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    save("old", weights(0), 2)
    save("trained", weights(1))
    monkeypatch.setattr("hushgrad.tools.exchange.merging.accumulate", interrupt)
    with pytest.raises(AssertionError):
        play("old")
    assert_weights(load("old"), weights(0))
    assert Path("m").exists() and not list(Path().glob(".old*"))


def test_mistaken_folders_get_one_line():
    save("old", weights(0), 2)
    save("trained", weights(1))
    play()
    Path("mine").mkdir()
    Path("a.safetensors").rename("mine/a.safetensors")
    fails(f"{MERGE} --base old -o mine", "holds no checkpoint")
    fails(f"{MERGE} --base old -o server.key", "is a file")
    fails(f"{MERGE} -o old", "is a folder")
    fails(f"pack trained --base old {ADDRESS} --resend -o trained/model.safetensors", "also an input")
    fails("round home --method plain -o r", "holds no safetensors file")
    Path("old/model-00002-of-00002.safetensors").unlink()
    fails("round old --method plain -o r", "model-00002-of-00002.safetensors")
    index = Path("old/model.safetensors.index.json")
    index.write_text(json.dumps({"weight_map": {"w": "../base.safetensors"}}))
    fails("round old --method plain -o r", "not in its own folder")
    index.unlink()
    fails("round old --method plain -o r", "no single index")


def test_the_line_that_a_pickle_gets_converts_it():
    torch = pytest.importorskip("torch")
    Path("my's").mkdir()
    shared = torch.ones(3, 2)
    torch.save({"a": shared, "b": shared}, "my's/pytorch_model-1.bin")
    torch.save({"c": shared.T}, "my's/pytorch_model-2.bin")
    line = fails("round my's --method plain -o r", "never opened").err.partition("run: python")[2]
    subprocess.run(sys.executable + line, shell=True, check=True)
    assert "on 18 values" in succeeds("round my's --method plain -o r").out
