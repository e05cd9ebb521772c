"""Whole studies of several sites' files, scored by `predict` on a fifth of the rows that they never saw.

python -m benchmarks.study.heart FOLDER [--label disease] [--studies 10] [--via folder|sftp|flower]
"""

import argparse
import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.study.runs import command, run_study
from tests.support.federation import Federation
from tests.support.sftp_server import SftpServer
from tests.support.studies import Parties


def split(files: list[Path], folder: Path, seed: int) -> tuple[dict[str, Path], pl.DataFrame]:
    """Each site's table for the study, and all sites' rows that are kept out."""
    random, tables, kept_out = np.random.default_rng(seed), {}, []
    for file in files:
        rows = pl.read_csv(file, infer_schema=False)
        out = pl.Series(random.permutation(len(rows)) < len(rows) // 5)
        tables[file.stem] = folder / file.name
        rows.filter(~out).write_csv(tables[file.stem])
        kept_out.append(rows.filter(out).with_columns(site=pl.lit(file.stem)))
    return tables, pl.concat(kept_out)


@contextlib.contextmanager
def connected(parties: Parties, via: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if via == "sftp":
            server = SftpServer(parties.folder)
            server.start()
            stack.callback(server.stop)
            parties.via = server.url
            Path(os.environ["FSSPEC_SFTP_KNOWN_HOSTS"]).write_text(server.known_host())
        elif via == "flower":
            federation = stack.enter_context(Federation(parties.folder))
            for name in parties.tables:
                federation.start_node(f"node-{name}", {"hushgrad-via": parties.folder / name / "letters"})
            app = command(["study", "app"], parties.folder / "app.log").strip()
            federation.submit(app, {"via": parties.folder / "hub" / "letters"})
            federation.wait_until((parties.folder / "hub" / "letters").exists, "run")
        yield


def predicted(model: Path, rows: pl.DataFrame, folder: Path, label: str) -> pl.DataFrame:
    rows.write_csv(folder / "new.csv")
    command(["predict", model, folder / "new.csv", "-o", folder / "predicted.csv"], folder / "predict.log")
    risk = pl.read_csv(folder / "predicted.csv").to_series(-1)
    return rows.select("site", case=pl.col(label) == pl.col(label).max()).with_columns(risk=risk)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a CSV file for each site")
    parser.add_argument("--label", default="disease")
    parser.add_argument("--studies", type=int, default=10)
    parser.add_argument("--via", choices=["folder", "sftp", "flower"], default="folder")
    parser.add_argument("--rounds", help="by default, the study's")
    given, aucs, gains = parser.parse_args(), [], []
    for seed in range(given.studies):
        with tempfile.TemporaryDirectory(prefix="study-") as name:
            folder = Path(name)
            tables, kept_out = split(sorted(given.folder.glob("*.csv")), folder, seed)
            parties, rounds = Parties(folder, tables), ["--rounds", given.rounds] if given.rounds else []
            command(parties.new("--label", given.label, *rounds), folder / "new.log")
            with connected(parties, given.via):
                summary = run_study(parties, own_folders=given.via == "flower")
            joint = predicted(parties.out("hub") / "model.safetensors", kept_out, folder, given.label)
            for site in tables:
                own = predicted(parties.out(site) / "own.safetensors", kept_out, folder, given.label)
                here = joint.with_columns(own=own["risk"]).filter(site=site)
                if here["case"].n_unique() == 2:
                    gains.append((site, *(roc_auc_score(here["case"], here[c]) for c in ("own", "risk"))))
        aucs.append(roc_auc_score(joint["case"], joint["risk"]))
        times = "{seconds:.0f} s, {cpu:.0f} s of processor time in all, load {load:.0f}".format(**summary)
        print(f"AUC {aucs[-1]:.3f} (the study said {summary['auc']}), {times}", flush=True)
    print(f"Mean AUC {np.mean(aucs):.3f}. At each site, over the splits in which it has both classes:")
    by_site = pl.DataFrame(gains, ["site", "own", "joint"], orient="row").group_by(
        "site", maintain_order=True
    )
    print(by_site.agg(pl.len(), pl.col("own", "joint").mean().round(3)))


if __name__ == "__main__":
    # The parties inherit the environment that the first of them starts with.
    with tempfile.NamedTemporaryFile() as known_hosts:
        os.environ["FSSPEC_SFTP_KNOWN_HOSTS"] = known_hosts.name
        main()
