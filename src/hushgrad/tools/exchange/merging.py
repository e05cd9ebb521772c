"""Writing a round's mean, or the model that it leads to, one piece at a time."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path

from hushgrad.base.buffers import Array
from hushgrad.errors import UpdateError
from hushgrad.model.checkpoints.checkpoint import Checkpoint
from hushgrad.model.checkpoints.from_files import Matched, names_by_holder
from hushgrad.model.checkpoints.tensor_writer import Writer, writing_tensors
from hushgrad.model.weights.arithmetic import accumulate
from hushgrad.model.weights.arrays import HALVES, narrowed
from hushgrad.model.weights.layout import Entry
from hushgrad.model.weights.pieces import InMemory, Piece, Slice
from hushgrad.model.weights.values import Values
from hushgrad.protocol.receiver import Receiver
from hushgrad.protocol.round import Round
from hushgrad.tools.exchange import run_metadata as runs
from hushgrad.tools.exchange.progress import Progress

_REMAINDER = ".remainder"
# Below this size, a true change may point along the weights by chance.
_LEAST_TO_TELL = 64


class Merge:
    """A receiver's sum on its way into a file or a folder, whose metadata carries the run on."""

    def __init__(self, round_: Round, receiver: Receiver, output: Path, progress: Progress) -> None:
        self._round, self._receiver, self._output = round_, receiver, output
        self._weight = receiver.weight  # refuses a sum that cannot be read yet
        self._advance = progress("Merging", round_.layout.size)
        # A pipe or a device has no place beside it.
        self._on_disk = output.is_file() or output.is_dir() or not output.exists()
        if round_.pieces:
            # The parameters are known only after the last piece, by when the metadata is written.
            members = round_.group.members if round_.group else ()
            succession = round_.succession([key not in receiver.missing for key in members], [])
        else:
            succession = receiver.succession()
        self._origin = runs.Origin(round_.id.hex(), succession).brief

    def write_mean(self) -> None:
        layout = self._round.layout
        entries = [entry for entry in layout.entries if entry.nbytes or not entry.size]
        names = names_by_holder(layout, layout.by_name)
        with writing_tensors(self._output, entries, self._origin.metadata) as write:
            for piece, totals in self._totals():
                for entry, start in piece.slices:
                    mean = narrowed(totals[entry.name], entry.dtype, 1 / self._weight)
                    for name in names[entry.name]:
                        write(name, start, mean)
        self._save_run()

    def write_model(self, base: Matched, is_update: bool) -> None:
        """The base plus the mean. What a narrow dtype rounds away is kept beside it, for the next merge."""
        model, names, layout = base.checkpoint, base.names, self._round.layout
        narrow = [entry for entry in layout.sent if model.entry(names[entry.name][0]).dtype in HALVES]
        lost = _remainder_of(model)
        with ExitStack() as outputs:
            keep = (
                outputs.enter_context(self._writing_remainder(narrow)) if narrow and self._on_disk else None
            )
            write = outputs.enter_context(model.writing_like(self._output, self._origin.metadata))
            _copy(model, model.tensors.keys() - {n for e in layout.sent for n in names[e.name]}, write)
            for piece, totals in self._totals():
                if not is_update:
                    self._refuse_weights(totals)
                weights, remainder = self._moved(piece, totals, base, lost)
                for entry, start in piece.slices:
                    for name in names[entry.name]:
                        write(name, start, weights[entry.name])
                    if keep and entry.name in remainder:
                        keep(entry.name, start, remainder[entry.name])
        self._save_run()

    def _totals(self) -> Iterator[tuple[Piece, dict[str, Array]]]:
        whole = Piece(tuple(Slice(entry, 0) for entry in self._round.layout.sent))
        for piece, (total, _) in zip(self._round.pieces or [whole], self._receiver.sums(), strict=True):
            places = zip(piece.layout.sent, piece.layout.bounds.tolist(), strict=False)
            yield piece, {e.name: total[at : at + e.size].reshape(e.shape) for e, at in places}
            self._advance(total.size)

    def _moved(
        self, piece: Piece, totals: Mapping[str, Array], base: Matched, lost: Checkpoint | None
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        olds = {each.entry.name: each.read(base).reshape(each.entry.shape) for each in piece.slices}
        means = {
            name: narrowed(totals[name], "float64" if old.itemsize == 8 else "float32", 1 / self._weight)
            for name, old in olds.items()
        }
        remainder = {
            each.entry.name: each.read(lost).reshape(each.entry.shape)
            for each in piece.slices
            if lost and each.entry.name in lost.tensors and olds[each.entry.name].itemsize == 2
        }
        return accumulate(olds, means, remainder)

    def _refuse_weights(self, totals: Mapping[str, Array]) -> None:
        """Later in a run, a model is made of its updates, and the next may well look like it."""
        round_, layout = self._round, self._round.layout
        if round_.number or round_.pieces or round_.codec.private or layout.size < _LEAST_TO_TELL:
            return
        sums = InMemory(Values(layout, [totals[entry.name] for entry in layout.sent]))
        if round_.model and round_.model.is_near(sums, layout, 1 / self._weight):
            raise UpdateError(
                "the mean is much the same as the model, so the senders seem to have packed their weights, "
                "which would double it; if it is a change all the same, say so with `is_update`"
            )

    def _writing_remainder(self, narrow: list[Entry]) -> AbstractContextManager[Writer]:
        entries = [replace(entry, dtype="float32") for entry in narrow]
        return writing_tensors(
            runs.beside(self._output, _REMAINDER), entries, {runs.ROUND_KEY: self._origin.round_id}
        )

    def _save_run(self) -> None:
        if self._round.group and self._on_disk:
            whole = runs.Origin(self._origin.round_id, self._receiver.succession())
            runs.save_rest(self._output, whole, self._origin)


def _remainder_of(model: Checkpoint) -> Checkpoint | None:
    """What rounding lost when this very model was written."""
    origin, path = runs.origin_of(model), runs.beside(model.path, _REMAINDER)
    if origin is None or not path.is_file():
        return None
    remainder = Checkpoint(path)
    fits = all(
        name not in model.tensors or t.shape == model.tensors[name].shape
        for name, t in remainder.tensors.items()
    )
    return remainder if fits and remainder.metadata.get(runs.ROUND_KEY) == origin.round_id else None


def _copy(model: Checkpoint, names: Iterable[str], write: Writer) -> None:
    for name in names:
        for start, values in model.stretches(name):
            write(name, start, values)
