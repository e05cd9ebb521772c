"""How far onnxruntime's values are from `predict`'s, for models trained on real tables.

    python -m benchmarks.export_agreement TABLES [--python PYTHON ...]

TABLES holds bank-full.csv and flchain.csv. Each PYTHON is an interpreter with onnxruntime and no hushgrad. A
tenth of the new rows' cells are replaced by gaps, placeholders, far numbers, thresholds and new categories.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.numpy

import hushgrad as hg

SERVER = """
import json, sys, time, numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session, rows = onnxruntime.InferenceSession(sys.argv[1], options), json.load(sys.stdin)
kinds = {x.name: float if "double" in x.type else object for x in session.get_inputs()}
feeds = {name: np.array(rows[name], kind)[:, None] for name, kind in kinds.items()}
values, start = session.run(None, feeds)[0], time.process_time()
for row in range(200):
    session.run(None, {name: each[row : row + 1] for name, each in feeds.items()})
print(json.dumps([values.tolist(), (time.process_time() - start) / 200]))
"""
ROWS, NEW_ROWS = 4000, 2000


def tasks(folder):
    bank = pl.read_csv(folder / "bank-full.csv", separator=";").sample(ROWS + NEW_ROWS, seed=0, shuffle=True)
    cohort = pl.read_csv(folder / "flchain.csv", infer_schema_length=None, null_values="NA")
    cause = (pl.col("death") == "dead") * (1 + pl.col("sample.yr") % 2)  # made up, since the table gives none
    cohort = cohort.with_columns(death=cause).select("age", "sex", "kappa", "creatinine", "futime", "death")
    yield "two classes", bank, {"label": "y"}
    yield "three classes", bank, {"label": "marital"}
    yield "a number", bank, {"label": "balance"}
    competing = {"label": "futime", "event": "death", "event_value": 1}
    yield "competing events", cohort.sample(ROWS + NEW_ROWS, seed=0, shuffle=True), competing


def spoilt(rows, names, weights):
    random = np.random.default_rng(0)
    for at, name in enumerate(names):
        if rows[name].dtype.is_numeric():
            cells = rows[name].cast(pl.Float64).to_numpy(writable=True)
            on_edge = weights["threshold"][weights["column"] == at] if "threshold" in weights else []
            odd = [np.nan, 999, -9999, 1e12, np.inf, *random.permutation(on_edge)[:20]]
        else:
            cells = rows[name].to_numpy().astype(object)
            odd = ["", "NA", "something new", cells[0].upper(), f" {cells[1]} "]
        chosen = random.random(len(cells)) < 0.1
        cells[chosen] = random.choice(np.array(odd, cells.dtype), chosen.sum())
        rows = rows.with_columns(pl.Series(name, cells.tolist()))
    return rows


def compared(model, table, folder, pythons):
    model.save(folder / "model.safetensors")
    notes = model.export(folder / "model.onnx", data=table)
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    rows = spoilt(table[ROWS:], model.feature_names_in_, weights)
    expected = model.predict_proba(rows) if hasattr(model, "classes_") else model.predict(rows)
    for python in pythons:
        given = json.dumps(rows.to_dict(as_series=False)).encode()
        command = [python, "-I", "-c", SERVER, folder / "model.onnx"]
        values, seconds = json.loads(subprocess.run(command, input=given, stdout=subprocess.PIPE).stdout)
        yield f"{abs(np.array(values) - expected.reshape(len(rows), -1)).max():.0e}, {seconds * 1e3:.2f} ms"
    yield f"{(folder / 'model.onnx').stat().st_size / 1000:,.0f} kB"
    yield str(sum("no name" in note for note in notes))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--python", nargs="+", default=[sys.executable])
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Label | Model | Epsilon | Largest difference, one row's time | Size | Unnamed hashes |")
    for task, table, roles in tasks(given.tables):
        for model, epsilon in (("linear", 3), ("mlp", None), ("trees", None), ("trees", 3)):
            rounds = None if epsilon else 20
            settings = {
                "model": model,
                "epsilon": epsilon,
                "method": "secure",
                "clients": 2,
                "rounds": rounds,
            }
            trained = hg.train(table[:ROWS], **roles, **settings).model
            with tempfile.TemporaryDirectory() as folder:
                cells = [task, model, str(epsilon), *compared(trained, table, Path(folder), given.python)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
