"""Every speed and memory figure, beside the peers in one run, on one thread unless a row says two.

python -m benchmarks.speed UPDATES_FOLDER MNIST_FOLDER [--only SECTION ...] [--chart FILE]
"""

import argparse
import os

# Before any library starts its threads. Child processes inherit it.
for _variable in ("HUSHGRAD_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[_variable] = "1"

TUNED, HELD_OUT = ["resnet18", "wide_cnn"], ["resnet18_photos", "minilm_adam"]
AGAINST_EDEN = [*TUNED, *HELD_OUT, "cnn"]


def duration(seconds):
    unit, factor = next(
        pair for pair in [("s", 1), ("ms", 1e3), ("µs", 1e6), ("ns", 1e9)] if seconds * pair[1] >= 1
    )
    return f"{float(f'{seconds * factor:.3g}'):g} {unit}"


def row_table(rows, kept):
    yield ["Work", "Ours", "Peer", "Peer's time", "Peer / ours"]
    for row in rows:
        kept.append(row)
        ratio = f"{row.ratio:,.0f}" if row.ratio >= 100 else f"{row.ratio:.3g}"
        yield [row.work, duration(row.ours_seconds), row.peer, duration(row.peer_seconds), ratio]


def sections(updates, mnist, kept):
    from benchmarks.speed import calls as speed_calls
    from benchmarks.speed import flower as speed_flower
    from benchmarks.speed import person as person_speed
    from benchmarks.speed import private as speed_private
    from benchmarks.speed import processes as speed_processes
    from benchmarks.speed import secure as secure_speed
    from benchmarks.timing import best_rows
    from benchmarks.updates import real_update

    large = real_update(TUNED[0], updates, mnist)

    def held_out():
        return real_update(HELD_OUT[0], updates, mnist)

    def compared(measure, keep=None):
        return lambda: row_table(best_rows(measure), [] if keep is None else kept[keep])

    def worst():
        return speed_calls.worst_rows({name: kept[name] for name in AGAINST_EDEN if kept[name]})

    def against_eden(name):
        return lambda: row_table(speed_calls.eden_rows(real_update(name, updates, mnist)), kept[name])

    return {
        **{name: against_eden(name) for name in AGAINST_EDEN},
        "worst": lambda: row_table(worst(), []),
        "sqsgd": compared(lambda: speed_calls.sqsgd_rows(large)),
        "private": compared(speed_private.rows, "private"),
        "secure": lambda: row_table(secure_speed.rows(list(held_out().values())), kept["secure"]),
        "secure-5M": lambda: row_table(secure_speed.rows(), []),
        "people": lambda: row_table(person_speed.rows(), []),
        "ledger": compared(speed_calls.ledger_rows),
        "threads": compared(lambda: speed_calls.thread_rows(large)),
        "inputs": lambda: speed_calls.coverage_table(large),
        "start-up": compared(speed_processes.start_up_rows),
        "commands": lambda: speed_processes.command_table(large),
        "memory": speed_processes.memory_table,
        "encryption": lambda: row_table(speed_calls.encryption_rows(large), []),
        "flower-node": lambda: row_table(speed_flower.node_rows(), []),
        "flower-simulation": lambda: row_table(speed_flower.simulation_rows(mnist), []),
    }


def draw(rows, path):
    from matplotlib.figure import Figure

    rows = [row for row in rows if row.headline][::-1]
    figure = Figure(figsize=(8, 0.4 * len(rows) + 1), layout="constrained")
    axes = figure.subplots()
    labels = [f"{row.work}\nagainst {row.peer.split(' with ')[0]}" for row in rows]
    axes.barh(labels, [row.ratio for row in rows], color="#2a6f97")
    for label, row in zip(labels, rows, strict=True):
        axes.text(row.ratio + 0.7, label, f"{row.ratio:.1f}", va="center")
    axes.set_xlabel("Times as fast as the peer, on one thread")
    axes.tick_params(axis="y", labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("updates", help="where the real updates are kept; missing ones are made")
    parser.add_argument("mnist")
    parser.add_argument("--only", nargs="+", metavar="SECTION")
    parser.add_argument("--chart", help="the picture to write")
    arguments = parser.parse_args()
    kept = {name: [] for name in [*AGAINST_EDEN, "private", "secure"]}
    tables = sections(arguments.updates, arguments.mnist, kept)
    for name in arguments.only or tables:
        print(f"\n## {name}\n")
        for number, cells in enumerate(tables[name]()):
            print(
                f"| {' | '.join(cells)} |" + (f"\n{'|---' * len(cells)}|" if number == 0 else ""), flush=True
            )
    if arguments.chart:
        draw(kept[HELD_OUT[0]] + kept["private"] + kept["secure"], arguments.chart)


if __name__ == "__main__":
    main()
