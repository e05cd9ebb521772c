"""How a study's cost grows with its sites, which all meet in one folder.

python -m benchmarks.study.sites [ROUNDS]
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.study.runs import command, log_of, run_study
from tests.support.studies import Parties, write_patients


def main(rounds: str = "20") -> None:
    for count in (5, 50):
        with tempfile.TemporaryDirectory(prefix="study-") as folder:
            tables = {f"site-{at}": write_patients(Path(folder, f"{at}.csv"), at, 200) for at in range(count)}
            parties = Parties(folder, tables)
            command(parties.new("--label", "outcome", "--rounds", rounds), parties.folder / "new.log")
            summary, hub = run_study(parties), float(log_of(parties, "hub").with_suffix(".cpu").read_text())
        each = (summary["cpu"] - hub) / count
        print(
            f"{count} sites: processor time {summary['cpu']:.0f} s in all, {each:.1f} s a site, "
            f"{hub:.1f} s for the coordinator; {summary['seconds']:.0f} s on the clock, "
            f"load {summary['load']:.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
