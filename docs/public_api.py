"""Tells mkdocstrings what the API reference shows: the public names, less "@private" members."""

from importlib import import_module

import griffe


class PublicApi(griffe.Extension):
    def on_package(self, *, pkg, **_):
        # The names load on first use, so they cannot be read from the source.
        for module in (pkg, pkg["flower"]):
            module.exports = [name for name in dir(import_module(module.path)) if name != "flower"]
            if missing := [name for name in module.exports if not module[name].docstring]:
                raise ValueError(
                    f"the reference would leave out {', '.join(missing)}, for want of a docstring"
                )

    def on_class(self, *, cls, **_):
        for name, member in list(cls.members.items()):
            if not member.is_alias and member.docstring and member.docstring.value.startswith("@private"):
                cls.del_member(name)

    def on_instance(self, *, obj, **_):
        # Griffe reads the lines under "Examples:" as a session, and those under "Example:" as prose.
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
