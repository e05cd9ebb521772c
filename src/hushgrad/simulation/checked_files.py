"""The files of `train`, held against any schema and against each other before anything is learned."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from msgspec import structs

from hushgrad.analyses.follow_up import FollowUp
from hushgrad.data.fit.between import against_earlier
from hushgrad.data.fit.examining import Fit, examined
from hushgrad.data.fit.misfit import Misfit
from hushgrad.data.io.table import Table, TableSource
from hushgrad.data.options import Reading, Roles
from hushgrad.data.parsing.cells import name_key
from hushgrad.data.reading import by_person, cohort, parse
from hushgrad.data.schema.draft import Draft, draft_tables, read_sample
from hushgrad.data.schema.schema import Schema
from hushgrad.data.schema.schema_file import read_schema
from hushgrad.errors import DataError, MisfitError


def checked_files(
    files: Sequence[TableSource], roles: Roles, reading: Reading, private: bool
) -> tuple[Draft, list[Table]]:
    """What all the files' rows together suggest, and each file as a table with those columns.

    Raises:
        MisfitError: With every misfit of every file.
    """
    declared = read_schema(roles)
    samples: list[Table] = []
    try:
        samples += (read_sample(file, roles, declared, reading, private) for file in files)
        drafted = draft_tables(samples, roles, declared)
    except DataError:
        # Files in different codes make no sense together. Against a schema or one file, the cause shows.
        with _only_misfits():
            if declared.columns:
                _refuse([examined(file, declared, reading, private=private) for file in files], "the schema")
            if len(samples) > 1:
                _fits(files, samples[0], draft_tables(samples[:1], roles, declared), declared, reading)
        raise
    return drafted, [fit.table for fit in _fits(files, samples[0], drafted, declared, reading)]


def follow_up_of(drafted: Draft) -> FollowUp | None:
    """The time to an event, if the label is one."""
    schema, label, event, _, entry = drafted
    return (
        FollowUp.of(schema, label, event, schema.columns[event].values[1], entry) if label and event else None
    )


def _fits(
    files: Sequence[TableSource], first: Table, drafted: Draft, declared: Schema, reading: Reading
) -> list[Fit]:
    schema, label, event, _, entry = drafted
    outcome, listed = str(event or label), {name_key(name): each for name, each in declared.columns.items()}
    asked_for = {*listed, *(name_key(name) for name in (label, event, entry) if name)}
    later = [name for name in schema.columns if not (first.named(name) or name_key(name) in asked_for)]
    schema = structs.replace(
        schema, columns={x: each for x, each in schema.columns.items() if x not in later}
    )
    # Drafted classes are those of all the files, so only the comparison of files can fault them.
    classes = None if name_key(outcome) in listed and listed[name_key(outcome)].values else outcome
    fits: list[Fit] = []
    for file in files:
        fit = examined(file, schema, reading, [outcome], private=first.private)
        fit.add(_only_later(fit, later, first.file))
        if follow_up := follow_up_of(drafted):
            rows = parse(fit.table, schema)
            rows = cohort(rows, fit.table, schema, np.ones(len(rows), bool))
            rows = by_person(rows, schema) if schema.person else rows
            fit.add_follow_up(follow_up.misfits(rows), follow_up.event)
        if fits:
            fit.add(
                against_earlier(fit, [each for each in fits if not each.misfits] or fits, schema, classes)
            )
        fits.append(fit)
    _refuse(fits, "the schema" if listed else "the other files" if len(files) > 1 else "a time to an event")
    return fits


def _refuse(fits: Sequence[Fit], against: str) -> None:
    if refusals := [text for fit in fits if (text := fit.refusal(against))]:
        raise MisfitError("\n\n".join(refusals))


@contextmanager
def _only_misfits() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        if isinstance(error, MisfitError):
            raise


def _only_later(fit: Fit, names: Sequence[str], first: str) -> Iterator[Misfit]:
    for name in names:
        if fit.table.named(name):
            advice = f"Leave it out with `drop`, or say in a site map of {first} which column it is there"
            yield Misfit(name, f"is not in {first}", advice)
