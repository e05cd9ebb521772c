"""What fsspec's back ends need before they are as safe as a folder, and fail as one does."""

import errno
import ftplib
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
from fsspec.utils import infer_storage_options

from hushgrad.errors import ChannelError

_SSH = ("sftp", "ssh")
_KNOWN_HOSTS = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")
_CREDENTIALS = ("username", "password", "passphrase", "key", "secret")
# Access denied, no such file, and deleted but still open: SMB's client gives these statuses no error number.
_SMB_STATUSES = {0xC0000022: errno.EACCES, 0xC000000F: errno.ENOENT, 0xC0000056: errno.ENOENT}


def connect(url: str) -> tuple[Any, str]:
    """A file system of our own, and the folder in it. One from fsspec's cache could be the broken one."""
    links = re.finditer(r"(?:^|(?<=::))(\w+)://.*?(?=::|$)", url)
    system, folder = fsspec.url_to_fs(
        url, skip_instance_cache=True, **{link[1]: _settings(link[1], link[0]) for link in links}
    )
    return system, folder


def abandon(system: Any) -> None:
    """Give up a silent connection. SMB's client keeps a pool of them, and would hand it out again."""

    def drop() -> None:
        with suppress(Exception):
            import smbclient

            smbclient.delete_session(system.host, system.port or 445)

    if system.protocol == "smb":
        threading.Thread(target=drop, daemon=True).start()


@contextmanager
def usual_errors(system: Any, path: str) -> Iterator[None]:
    """Raise `FileNotFoundError` and `PermissionError` where a folder would."""
    try:
        yield
    except ftplib.error_perm as error:
        # FTP has one reply for both.
        raise OSError(errno.EACCES if system.exists(path) else errno.ENOENT, str(error)) from None
    except OSError as error:
        if not hasattr(error, "ntstatus"):
            raise
        raise OSError(_SMB_STATUSES.get(error.ntstatus, error.errno), error.strerror, path) from None


def _settings(protocol: str, url: str) -> dict[str, Any]:
    """The user's settings in fsspec, with ours, less those that the URL gives."""
    settings: dict[str, Any] = {}
    for each in _SSH if protocol in _SSH else [protocol]:
        for name, value in fsspec.config.conf.get(each, {}).items():
            if name in _CREDENTIALS and not isinstance(value, str):
                # fsspec reads the environment as JSON, which turns a password of digits into a number.
                value = os.environ.get(f"FSSPEC_{each}_{name}".upper(), value)
            settings[name] = value
    if protocol not in (*_SSH, "ftp", "smb"):
        return settings
    address = infer_storage_options(url)
    if protocol in _SSH:
        settings |= _host_key_check(fsspec.get_filesystem_class(protocol), settings | address)
    if protocol == "smb":
        # By default an open file is locked against the other parties.
        settings["share_access"] = "rwd"
    return {name: value for name, value in settings.items() if name not in address}


def _host_key_check(back_end: type, settings: dict[str, Any]) -> dict[str, Any]:
    """Left alone, both SSH back ends send the password to whoever answers."""
    host, port = settings.get("host"), settings.get("port")
    refusal = (
        "the server's host key is not in known_hosts, or another is listed there, so nothing was sent. To "
        f"add it, run 'sftp {f'-P {port} ' if port else ''}{host}' once, and accept the key only if the "
        "server's administrator confirms its fingerprint"
    )

    def existing(files: Any) -> list[str]:
        named = [files] if isinstance(files, str) else files or _KNOWN_HOSTS
        return [str(path) for name in named if (path := Path(name).expanduser()).is_file()]

    if back_end.__module__.startswith("sshfs"):
        import asyncssh

        class Client(asyncssh.SSHClient):
            def validate_host_public_key(self, *_: Any, **__: Any) -> bool:
                raise ChannelError(refusal)

        given = {name: settings.get(name, ()) for name in ("host", "port", "username", "config")}
        files = settings.get("known_hosts")
        files = files or asyncssh.SSHClientConnectionOptions(**given, client_keys=None).known_hosts
        return {"known_hosts": existing(files) or b"", "client_factory": Client}

    import paramiko

    class Policy(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
        def missing_host_key(self, client: Any, name: str, key: Any) -> None:
            if not any(paramiko.HostKeys(file).check(name, key) for file in existing(_KNOWN_HOSTS)):
                client.close()
                raise ChannelError(refusal)

    return {"host_key_policy": Policy()}
