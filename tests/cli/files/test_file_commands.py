import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import hushgrad as hg
from hushgrad.model.checkpoints.tensor_files import read_tensors, write_tensors
from support.exchange import flipped, gaussian, mean_of
from support.file_rounds import facts, fails, model, succeeds

pytestmark = pytest.mark.usefixtures("office")

METHODS = {
    "plain": "",
    "ternary": "",
    "multilevel": "--bits 4",
    "sqsgd": "--epsilon 8 --clip 1",
    "private": "--epsilon 8 --clip 1",
}
EACH_METHOD = pytest.mark.parametrize("method", METHODS)
ADDRESS = "--round r --to server.pub"
PACK = f"pack a.safetensors {ADDRESS}"


def open_round(method, options=None, like="base.safetensors"):
    succeeds(f"round {like} --method {method} {METHODS[method] if options is None else options} -o r")


def terms(method):
    return "--epsilon 8" if "epsilon" in METHODS[method] else ""


@pytest.mark.parametrize("suffix", ["safetensors", "NPZ"])
def test_trained_weights_merge_into_their_weighted_mean(suffix):
    open_round("plain")
    for seed, name in [(1, "a"), (2, "b")]:
        write_tensors(f"{name}.{suffix}", model(seed))
        succeeds(f"pack {name}.{suffix} --base base.safetensors {ADDRESS} --state {name} -o {name}.m")
    succeeds(f"merge r a.m b.m --key server.key --weights 3,1 --base base.safetensors -o new.{suffix}")
    new = read_tensors(f"new.{suffix}")
    np.testing.assert_allclose(new["w"], 0.75 * model(1)["w"] + 0.25 * model(2)["w"], atol=1e-6)
    np.testing.assert_array_equal(new["steps"], model(0)["steps"], strict=True)


@EACH_METHOD
def test_an_awkward_model_keeps_its_shapes_and_dtypes(method):
    tensors = {
        "half": gaussian(300).astype(ml_dtypes.bfloat16),
        "copy": gaussian(300).astype(ml_dtypes.bfloat16),
        "scalar": np.array(2.0),
        "empty": np.zeros((0, 3), np.float16),
        "mask": np.ones(4, bool),
        "base.w": gaussian(50),
    }
    write_tensors("a.safetensors", tensors)
    open_round(method, f"{METHODS[method]} --frozen base.* --tied copy=half", like="a.safetensors")
    succeeds(f"{PACK} {terms(method)} --is-update -o m")
    succeeds("merge r m --key server.key -o mean.safetensors")
    mean = read_tensors("mean.safetensors")
    assert {n: (a.shape, a.dtype) for n, a in mean.items()} == {
        n: (a.shape, a.dtype) for n, a in tensors.items()
    }
    assert mean["half"].any() and np.array_equal(mean["half"], mean["copy"])
    assert not mean["base.w"].any() and not mean["mask"].any()
    fails("merge r m --key server.key -o mean.npz", "bfloat16")


@EACH_METHOD
def test_batch_norm_is_exact_or_refused_by_name(method):
    write_tensors("a.safetensors", model(1) | {"norm.running_var": gaussian(9)})
    if "epsilon" in METHODS[method]:
        fails(f"round a.safetensors --method {method} {METHODS[method]} -o r", "norm.running_var")
        return
    open_round(method, like="a.safetensors")
    succeeds(f"{PACK} --is-update -o m")
    succeeds("merge r m --key server.key -o mean.npz")
    np.testing.assert_array_equal(np.load("mean.npz")["norm.running_var"], gaussian(9))


@EACH_METHOD
def test_a_bad_update_or_output_is_named_and_costs_nothing(method):
    open_round(method)
    fails(f"{PACK} {terms(method)} -o missing/m", "missing/m")
    for tensors, cause in [
        (model(1) | {"b": np.full(5, np.nan)}, "'b' holds NaN"),
        (model(1) | {"b": gaussian(6)}, "'b' has shape"),
        ({"b": gaussian(5)}, "'w'"),
    ]:
        write_tensors("a.safetensors", tensors)
        fails(f"{PACK} {terms(method)} -o m", cause)
    assert not list(Path().glob("m")) + list(Path().glob(".*.partial"))
    succeeds(f"pack b.safetensors {ADDRESS} {terms(method)} -o m")


@EACH_METHOD
def test_merge_names_each_refused_message_and_goes_on(method):
    succeeds("keygen -o other")
    open_round(method)
    succeeds(f"{PACK} {terms(method)} --state 1 -o stale")
    open_round(method)
    succeeds(f"{PACK} {terms(method)} --state 2 -o good")
    succeeds(f"pack a.safetensors {terms(method)} --round r --to other.pub --state 3 -o misaddressed")
    Path("altered").write_bytes(flipped(Path("good").read_bytes(), -1))
    Path("cut").write_bytes(Path("good").read_bytes()[:-1])
    shutil.copy("good", "repeat")
    with Path("huge").open("wb") as file:
        file.write(Path("good").read_bytes())
        file.truncate(1 << 33)
    refused = ["repeat", "stale", "misaddressed", "altered", "cut", "huge"]
    result = succeeds(f"merge r good {' '.join(refused)} --key server.key -o mean.npz")
    assert [line.split(":")[0] for line in result.err.splitlines()] == [f"refused {name}" for name in refused]
    succeeds("merge r good --key server.key -o alone.npz")
    np.testing.assert_equal(read_tensors("mean.npz"), read_tensors("alone.npz"))
    fails("merge r good cut --key server.key --min-messages 2 -o none.npz", "fewer than 2")
    for weights in ("0", "-1", "nan", "1,2", "x"):
        fails(f"merge r good --key server.key --weights {weights} -o none.npz", "weight")
    assert not Path("none.npz").exists()


def test_the_residual_is_kept_by_default():
    key, means = hg.SecretKey.load("server.key"), []
    for _ in range(2):
        open_round("ternary")
        succeeds(f"{PACK} -o m")
        succeeds("merge r m --key server.key -o mean.npz")
        means.append(read_tensors("mean.npz")["w"])
    update = model(1)["w"]
    np.testing.assert_array_equal(means[1], mean_of(hg.Ternary(), key, [update - means[0] + update]))
    open_round("ternary")
    succeeds(f"{PACK} --forget-residual -o m")
    succeeds("merge r m --key server.key -o mean.npz")
    np.testing.assert_array_equal(read_tensors("mean.npz")["w"], means[0])
    write_tensors("other.npz", {"other": np.zeros(3)})
    write_tensors("a.safetensors", {"other": gaussian(3)})
    open_round("ternary", like="other.npz")
    succeeds(f"{PACK} -o m")


def test_the_ledger_is_kept_by_default_in_any_directory(monkeypatch):
    open_round("private")
    succeeds(f"{PACK} --epsilon 8 -o m")
    fails(f"{PACK} --epsilon 8 -o again", "--resend")
    succeeds(f"{PACK} --epsilon 8 --resend -o again")
    assert Path("again").read_bytes() == Path("m").read_bytes()
    open_round("private")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    elsewhere = "pack ../a.safetensors --round ../r --to ../server.pub --epsilon 8 -o m"
    fails(elsewhere, "past the budget")
    assert "spent so far: 16" in succeeds(f"{elsewhere} --budget 16").out


def test_the_senders_own_terms_decide():
    open_round("private")
    fails(f"{PACK} -o m", "set its --epsilon or --budget")
    fails(f"{PACK} --epsilon 4 -o m", "more than --epsilon 4")
    fails(f"{PACK} --epsilon nan --budget 99 -o m", "--epsilon must be")
    fails(f"{PACK} --budget 7 -o m", "past the budget")
    fails(f"{PACK} --method sqsgd -o m", "not sqsgd")
    succeeds(f"{PACK} --epsilon 8 -o m")
    open_round("ternary")
    fails(f"{PACK} --epsilon 8 -o m", "no privacy")
    fails(f"{PACK} -o m", "has sent private reports")
    assert "epsilon" not in succeeds(f"{PACK} --method ternary -o m").out
    open_round("private")
    assert "no epsilon holds" in succeeds(f"{PACK} --budget 16 -o m").out
    assert facts("home/hushgrad/sender")["epsilon_spent"] is None
    assert "epsilon spent: unlimited" in succeeds("inspect home/hushgrad/sender").out


def test_with_a_delta_the_budget_is_named_as_the_guarantee():
    open_round("private")
    said = succeeds(f"{PACK} --epsilon 8 --budget 20 --delta 1e-5 -o m").out
    assert "the guarantee is the budget, epsilon 20 with delta 1e-05" in said


def test_rules_stay_on_the_channel_until_the_mean_is_written():
    succeeds("keygen -o bank")
    open_round("ternary")
    succeeds("pack a.safetensors --round r --rule-channel rules --mask orthogonal --identity bank.key -o m")
    fails("merge r m --rule-channel rules --sender server.pub -o mean.npz", "0 messages")
    fails("merge r m --rule-channel rules --sender bank.pub -o missing/mean.npz", "missing/mean.npz")
    succeeds("merge r m --rule-channel rules --sender bank.pub -o mean.npz")
    assert not list(Path("rules").iterdir())


def test_secret_keys_and_inputs_are_never_overwritten():
    secret = Path("server.key").read_bytes()
    open_round("plain")
    fails("keygen -o server", "never overwritten")
    fails("round base.safetensors --method plain -o server.key", "never overwritten")
    fails(f"{PACK} -o server.key", "never overwritten")
    fails(f"{PACK} -o a.safetensors", "also an input")
    assert Path("server.key").read_bytes() == secret
    assert Path("server.key").stat().st_mode & 0o777 == 0o600


def test_an_output_never_replaces_a_model_a_public_key_or_a_ledger():
    open_round("plain")
    succeeds(f"{PACK} --state state -o m")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    fails("round base.safetensors --method plain -o a.safetensors", "holds tensors")
    fails("round base.safetensors --method plain -o server.pub", "is a key")
    fails(f"{PACK} --state state --resend -o b.safetensors", "holds tensors")
    fails(f"{PACK} --state state --resend -o state/ledger.json", "is a ledger")
    fails("merge r m --key server.key -o base.safetensors", "give it as --base")
    assert {path: path.read_bytes() for path in before} == before
    succeeds("merge r m --key server.key -o b.safetensors")
    succeeds("merge r m --key server.key --base base.safetensors -o base.safetensors")


def test_a_key_s_name_may_come_with_its_ending():
    succeeds("keygen -o bank.key")
    assert facts("bank.key")["fingerprint"] == facts("bank.pub")["fingerprint"]


def test_mistakes_get_one_line():
    Path("pickled.pt").write_bytes(b"\x80\x04K\x01.")
    np.savez("objects.npz", w=np.array([{}]))
    Path("empty.npz").touch()
    for command, cause in [
        ("round base.safetensors --method private --epsilon 1 -o r", "needs --clip"),
        ("round base.safetensors --method private --epsilon 0 --clip 1 -o r", "epsilon must be"),
        ("round base.safetensors --method ternary --bits 1 -o r", "no setting 'bits'"),
        ("round base.safetensors --method zip -o r", "'zip' is not one of"),
        ("round base.safetensors -o r", "--method"),
        ("round absent.npz --method plain -o r", "there is no file absent.npz"),
        ("keygen -o absent/bank", "absent/bank.key: its folder does not exist"),
        ("keygen -o .", "takes a name"),
        ("round pickled.pt --method plain -o r", "a pickle is never opened"),
        ("round objects.npz --method plain -o r", "cannot be read as an npz"),
        ("round empty.npz --method plain -o r", "cannot be read as an npz"),
        ("pack a.safetensors --round server.pub --to server.pub -o m", "not a hushgrad round"),
    ]:
        fails(command, cause)
    open_round("plain")
    fails("pack a.safetensors --round r -o m", "public key")
    fails("pack a.safetensors --round r --to server.key -o m", "not a hushgrad public key")


def test_inspect_describes_each_kind_of_file():
    open_round("private")
    succeeds(f"{PACK} --epsilon 8 --state state -o m")
    names = ["r", "m", "server.key", "server.pub", "state", "a.safetensors"]
    round_, message, secret, public, state, tensors = (
        json.loads(succeeds(f"inspect {name} --json").out) for name in names
    )
    assert (round_["method"], round_["epsilon"], round_["values_sent"]) == ("private", 8, 605)
    assert (message["round"], message["bytes"]) == (round_["round"], Path("m").stat().st_size)
    assert secret == public | {"kind": "secret key"}
    assert (state["epsilon_spent"], tensors["values_sent"]) == (8, 605)
    write_tensors("odd.npz", {"\x1b[2J[bold]": gaussian(1)})
    assert r"'\x1b[2J[bold]' float32" in succeeds("inspect odd.npz").out


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, **options)


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        (
            "from hushgrad.cli import main\ntry: main(['--help'])\nexcept SystemExit: pass",
            "numba torch numpy",
        ),
        ("import hushgrad as hg; [getattr(hg, name) for name in hg.__all__]", "torch flwr ml_dtypes"),
    ],
)
def test_start_up_loads_nothing_heavy(code, heavy):
    loaded = python(f"{code}\nimport sys; print(*sys.modules)").stdout.split()
    assert "hushgrad" in loaded
    assert not set(heavy.split()) & set(loaded)


def test_an_install_with_no_writable_folder_works(tmp_path):
    # Files in the way of each cache folder stop even root, whom permissions do not.
    package = shutil.copytree(Path(hg.__file__).parent, "site/hushgrad", ignore=lambda *_: ["__pycache__"])
    for folder in [Path(package), *Path(package).rglob("*/")]:
        (folder / "__pycache__").touch()
    code = (
        "import hushgrad as hg, numpy as np; key, update = hg.SecretKey.generate(), np.ones(9, np.float32);"
        "round_ = hg.Round.open(hg.Ternary(), like=update); receiver = hg.Receiver(round_, key);"
        "receiver.add(hg.Sender(hg.Ternary(), key.public_key).send(update, round_));"
        "print(receiver.mean().sum(), hg.__file__)"
    )
    output = python(code, env={"HOME": os.devnull, "PYTHONPATH": str(tmp_path / "site")}).stdout
    assert output.split() == ["9.0", str(tmp_path / "site/hushgrad/__init__.py")]
    assert not list(tmp_path.rglob("*.nbi"))


def test_the_two_banks_example_learns():
    example = Path(__file__).parents[3] / "examples" / "two_banks.py"
    output = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    assert float(output.split()[-1]) > 0.9
