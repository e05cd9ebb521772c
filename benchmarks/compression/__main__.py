"""Error against bits on real updates: Multilevel and Ternary beside their peers.

    python -m benchmarks.compression UPDATES_FOLDER [--out docs/img/compression.png]

`benchmarks.updates` fills the folder. Our bits are those of real payloads.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

import numpy as np
from matplotlib.figure import Figure

import hushgrad as hg
from benchmarks.compression import peers
from benchmarks.updates import HELD_OUT, MAKERS, TUNED_ON, real_update
from hushgrad.codecs.multilevel import low_rank, planes

COMPARED = (0.1, 0.5, 1)
PLOTTED = (0.01, 0.03, *COMPARED, 2, 4)
EDEN_BITS = (1, 2, 4)


def ours(codec, update):
    round_ = hg.Round.open(codec, like=update)
    payload = codec.encode(update, round_)
    error = peers.relative_error(update, codec.decode(payload, round_))
    return peers.Point(8 * len(payload) / round_.layout.size, error)


def curves_of(update, plotted):
    """For each method, a point per setting."""
    budgets = PLOTTED if plotted else COMPARED
    curves = {
        "Multilevel": {bits: ours(hg.Multilevel(bits), update) for bits in budgets},
        "Ternary": {None: ours(hg.Ternary(), update)},
        "Baseline": dict(zip(budgets, peers.baseline(update, budgets), strict=True)),
        "EDEN": {bits: peers.eden(update, bits) for bits in (EDEN_BITS if plotted else (1,))},
    }
    if plotted:
        curves["Top-k"] = {bits: peers.top_k(update, bits) for bits in budgets}
        curves["PowerSGD"] = {rank: peers.power_sgd(update, rank) for rank in (1, 2, 4, 8, 16, 32)}
    return curves


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def over_baseline(curves, bits):
    return curves["Multilevel"][bits].error / curves["Baseline"][bits].error


def print_errors(results):
    rows = [
        [
            name,
            *(f"{curves['Multilevel'][b].error:.2g} ({over_baseline(curves, b):.2f})" for b in COMPARED),
            f"{curves['EDEN'][1].error:.2f}",
            "{0.error:.2f} at {0.bits:.2f} bits".format(curves["Ternary"][None]),
        ]
        for name, curves in results.items()
    ]
    print_table(["Update", *(f"{bits} bit" for bits in COMPARED), "EDEN, 1 bit", "Ternary"], rows)
    for title, names in (("Tuned on", TUNED_ON), ("Held out", HELD_OUT)):
        ratios = [over_baseline(results[name], bits) for name in names for bits in COMPARED]
        print(f"{title}: {geometric_mean(ratios):.3f} of the baseline's error, {max(ratios):.3f} at worst")
    used = [point.bits / bits for each in results.values() for bits, point in each["Multilevel"].items()]
    print(f"Budget used: {min(used):.1%} to {max(used):.1%}\n")


def print_gaussian():
    update = {"values": np.random.default_rng(0).standard_normal(1 << 20, dtype=np.float32)}
    rows = [
        ["Multilevel", *(f"{ours(hg.Multilevel(bits), update).error:.3g}" for bits in EDEN_BITS)],
        ["EDEN", *(f"{peers.eden(update, bits).error:.3g}" for bits in EDEN_BITS)],
    ]
    print_table(["Gaussian values", *(f"{bits} bit" for bits in EDEN_BITS)], rows)


def fixed_thresholds(tails, sizes, peak, step, planned=planes.groups.plan_rounding):
    return np.full(sizes.size, 0.6 * step, np.float32), planned(tails, sizes, peak, step)[1]


def one_group(block, by_row, by_column, _, classify=planes.classify):
    return classify(block, by_row, by_column, False)


REMOVALS = {
    "The low-rank part": (low_rank, "most_rank", lambda block: 0),
    "Row and column classes": (planes, "classify", one_group),
    "Thresholds set by rate": (planes.groups, "plan_rounding", fixed_thresholds),
}


def print_removals(results, folder):
    """By what factor the error grows without each part, over the compared budgets."""

    def growth(name, removal):
        update, whole = real_update(name, folder), results[name]["Multilevel"]
        with patch.object(*removal):
            return geometric_mean(ours(hg.Multilevel(b), update).error / whole[b].error for b in COMPARED)

    rows = [
        [part, *(f"{growth(name, removal):.2f}" for name in HELD_OUT)] for part, removal in REMOVALS.items()
    ]
    print_table(["Without", *HELD_OUT], rows)


def draw(results, path):
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(TUNED_ON)), TUNED_ON, strict=True):
        for method, points in results[name].items():
            style = "o-" if method in ("Multilevel", "Ternary") else ".--"
            axes.loglog(*zip(*points.values(), strict=True), style, label=method)
        axes.set(title=name, xlabel="Bits a value", xlim=(0.008, 5))
        axes.grid(alpha=0.3)
    figure.supylabel("Relative squared error", fontsize="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("docs/img/compression.png"))
    arguments = parser.parse_args()
    results = {name: curves_of(real_update(name, arguments.folder), name in TUNED_ON) for name in MAKERS}
    draw(results, arguments.out)
    print_errors(results)
    print_gaussian()
    print_removals(results, arguments.folder)


if __name__ == "__main__":
    main()
