"""`hushgrad keygen`"""

from pathlib import Path
from typing import Annotated

import typer


def keygen(
    name: Annotated[
        Path, typer.Option("--output", "-o", help="Writes NAME.key and NAME.pub.", metavar="NAME")
    ],
) -> None:
    """Make a key pair, for a coordinator, a site or a keeper."""
    from hushgrad.transport.keys import SecretKey

    if name.name in ("", ".."):
        raise ValueError("--output takes a name for the two files, such as north or keys/north")
    name = name.with_suffix("") if name.suffix in (".key", ".pub") else name
    secret_path, public_path = Path(f"{name}.key"), Path(f"{name}.pub")
    for path in (secret_path, public_path):
        if path.exists():
            raise ValueError(f"{path} exists, and keys are never overwritten; choose another name")
    key = SecretKey.generate()
    key.save(secret_path)
    key.public_key.save(public_path)
    print(f"Wrote {secret_path} (keep it secret) and {public_path}, fingerprint {key.public_key.fingerprint}")
