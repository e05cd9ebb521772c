"""Build the API reference: python docs/build_api.py FOLDER"""

import inspect
import sys
from pathlib import Path

import pdoc

import hushgrad
import hushgrad.flower

folder, modules = Path(sys.argv[1]), [hushgrad, hushgrad.flower]
for module in modules:
    # pdoc reads a module's dictionary, which lacks the names that load on first use.
    vars(module).update({name: getattr(module, name) for name in module.__all__})
# It also leaves out what a class inherits from one that has no page.
for kind in filter(inspect.isclass, vars(hushgrad).values()):
    for name in {"load", "encode", "decode"}.intersection(dir(kind)):
        setattr(kind, name, inspect.getattr_static(kind, name))
pdoc.render.configure(docformat="google")
pdoc.pdoc(*(module.__name__ for module in modules), output_directory=folder)

for module in modules:
    page = (folder / f"{module.__name__.replace('.', '/')}.html").read_text(encoding="utf-8")
    if missing := [name for name in module.__all__ if f'<section id="{name}">' not in page]:
        sys.exit(f"the reference for {module.__name__} lacks {', '.join(missing)}")
