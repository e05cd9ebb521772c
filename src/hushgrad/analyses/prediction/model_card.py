"""What a saved model takes, and what protects the people that it learnt from."""

from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.analyses.sections import Block, Paragraph, Table
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.preprocess.columns import CategoryColumn, Column, NumberColumn


def model_card(model: SavedModel) -> list[tuple[str, list[Block]]]:
    privacy = Paragraph("No epsilon covers this model. Keep it as you keep the rows.", warning=True)
    if model.epsilon is not None:
        privacy = Paragraph(f"It was trained at epsilon {model.epsilon:g}, delta {model.delta or 0:g}.")
    rows = [[column.name, _holds(column)] for column in model.preprocessor.columns]
    return [
        ("", [privacy]),
        ("Columns", [Table(["Column", "What it holds"], rows, labels=2)] if rows else []),
    ]


def _holds(column: Column) -> str:
    if isinstance(column, NumberColumn):
        return f"Numbers around {column.centre:.3g} {column.unit or ''}".strip()
    if isinstance(column, CategoryColumn):
        return f"The categories {quoted(column.categories, 8)}"
    return f"{column.width:,} categories, known only by their hashes"
