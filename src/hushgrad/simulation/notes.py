"""What `train` says of how it used the data."""

from hushgrad.data.options import Roles
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.schema.draft import Draft
from hushgrad.data.site_data import SiteData
from hushgrad.simulation import pictures
from hushgrad.simulation.checked_files import follow_up_of


def counts_of(data: SiteData, unlabelled: int) -> tuple[str, ...]:
    """They are exact, so a private run does not publish them."""
    sizes = f"Rows: {len(data.training.order):,} for training, {len(data.test.order):,} for testing."
    return (
        (f"Rows left out for having no label that fits: {unlabelled:,}.", sizes) if unlabelled else (sizes,)
    )


def table_notes(
    drafted: Draft, roles: Roles, public: str | None, *, private: bool, free: bool, divided: bool
) -> tuple[str, ...]:
    """`public` names the table that gave the scales, if one did. They are `free` if none is measured."""
    schema, label, event, dropped, entry = drafted
    classes = schema.columns[str(label)].values
    task = f"with the classes {quoted(classes)}" if classes else "a number"
    follow_up = follow_up_of(drafted)
    notes = [f"Label: {follow_up.in_words()}." if follow_up else f"Label {label!r}, {task}."]
    notes += [
        f"The column {schema.person!r} tells people apart." if schema.person else "Each row is a person."
    ]
    notes += [f"Sites come from the column {roles.site!r}."] * bool(roles.site)
    for title, kind in (("Numbers", "number"), ("Categories", "category")):
        names = [
            name
            for name, each in schema.columns.items()
            if each.kind == kind and name not in (label, event, entry)
        ]
        notes += [f"{title}: {quoted(names, 60)}."] * bool(names)
    notes += [*dropped, *[f"Dropped (`drop`): {quoted(roles.drop)}."] * bool(roles.drop)]
    notes += ["The folders say which pictures are for testing."] * divided
    if schema.pictures or schema.columns.keys() <= {label, event, entry}:
        origin = pictures.described(schema, private)
    elif not private:
        origin = "The scaling and categories that no schema declares come from the training rows."
    elif public:
        origin = f"Scaling and categories come from {public}, which was named as public."
    elif free:
        origin = "Ranges and categories come from the declared schema."
    else:
        origin = "The scaling and categories that no schema declares come from noisy sums within the epsilon."
    return (*notes, origin)
