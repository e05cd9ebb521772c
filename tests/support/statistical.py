import pyreadstat


def write_statistical(frame, path, labels=None):
    """In the format of `path`'s suffix. Only SPSS and Stata keep value labels in the file."""
    if path.suffix in (".sav", ".zsav"):
        pyreadstat.write_sav(frame, path, variable_value_labels=labels, compress=path.suffix == ".zsav")
    elif path.suffix == ".dta":
        pyreadstat.write_dta(frame, path, variable_value_labels=labels)
    else:
        (pyreadstat.write_xport if path.suffix == ".xpt" else pyreadstat.write_sas7bdat)(frame, path)
    return path
