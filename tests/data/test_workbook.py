import pytest
import xlsxwriter

import hushgrad as hg
from hushgrad.data.io.workbook import read_sheets


@pytest.mark.parametrize(("shown_as", "value"), [("[h]:mm", 1e17), ("[h]:mm", -1e17), ("yyyy-mm-dd", -1e17)])
def test_a_number_too_large_for_its_format_is_refused_with_its_sheet(tmp_path, shown_as, value):
    with xlsxwriter.Workbook(path := tmp_path / "stays.xlsx") as book:
        book.add_worksheet("ward").write(0, 0, value, book.add_format({"num_format": shown_as}))
    with pytest.raises(hg.DataError, match=r"stays\.xlsx has a cell in the sheet 'ward' .* too large"):
        read_sheets(path, None)
