"""A real server on loopback for each kind of store, behind a relay that can fall silent."""

import logging
import socket
import sys
import sysconfig
import threading
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import fsspec

from .federation import HOST, free_port
from .sftp_server import PASSWORD, SftpServer

KINDS = ("sftp", "paramiko", "ftp", "smb", "s3")


class Relay:
    """Passes bytes on. A silenced connection stays open and carries nothing, as behind a firewall."""

    def __init__(self, target):
        self._target, self._listener = target, socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._sockets, self._silenced, self._for_good = [], set(), False
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self, for_good=False):
        self._silenced, self._for_good = set(self._sockets), for_good

    def close(self):
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection((HOST, self._target))
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if not (self._for_good or source in self._silenced):
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def isolate_ssh(home, monkeypatch, library="sftp"):
    """The client is to use nothing of the user's own SSH set-up. Returns its empty known_hosts."""
    (home / ".ssh").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    if library == "paramiko":
        from fsspec.implementations.sftp import SFTPFileSystem as BackEnd
    else:
        from sshfs import SSHFileSystem as BackEnd
    for protocol in ("sftp", "ssh"):
        fsspec.register_implementation(protocol, BackEnd, clobber=True)
        monkeypatch.setitem(fsspec.config.conf, protocol, {} if library == "paramiko" else {"gss_host": None})
    return home / ".ssh" / "known_hosts"


@contextmanager
def serving(kind, folder, monkeypatch):
    """Gives the `url` of a folder that is not there yet, the `relay`, and the names of the `files` held."""
    (root := folder / "served").mkdir()
    with ExitStack() as stack:
        relay = Relay(port := free_port())
        address = f"test:{PASSWORD}@{HOST}:{relay.port}"
        served = SimpleNamespace(relay=relay, url=f"{kind}://{address}/new/store")
        served.files = lambda: [path.name for path in root.rglob("*") if path.is_file()]
        if kind in ("sftp", "paramiko"):
            served.server = server = SftpServer(root)
            server.port, served.url = port, f"sftp://{address}/new/store"
            server.start()
            stack.callback(server.stop)
            served.known_hosts = isolate_ssh(folder / "home", monkeypatch, kind)
            served.known_hosts.write_text(server.known_host(relay.port))
        elif kind == "ftp":
            _ftp(root, port, stack)
        elif kind == "smb":
            _smb(root, port, stack, monkeypatch)
            served.url = f"smb://{address}/share/new/store"
        else:
            served.url, served.files = "s3://bucket/new/store", _s3(port, relay.port, stack, monkeypatch)
        stack.callback(relay.close)
        yield served


def _ftp(root, port, stack):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    class Handler(FTPHandler):
        authorizer, auth_failed_timeout = DummyAuthorizer(), 0

    Handler.authorizer.add_user("test", PASSWORD, str(root), perm="elradfmw")
    server, stopping = FTPServer((HOST, port), Handler, IOLoop()), threading.Event()

    def serve():
        while not stopping.is_set():
            server.ioloop.loop(0.02, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve, daemon=True)).start()
    stack.callback(thread.join)
    stack.callback(stopping.set)


def _smb(root, port, stack, monkeypatch):
    # impacket puts a script named smbclient.py beside pytest's own, where it would hide the package.
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each != sysconfig.get_path("scripts")])
    import smbclient
    from impacket import ntlm, smb3structs, smbserver

    def create(*arguments):
        # The server answers "overwrite if there" with an action that the protocol does not have.
        responses, packets, status = original(*arguments)
        if not status:
            responses[0]["CreateAction"] = min(responses[0]["CreateAction"], smb3structs.FILE_OVERWRITTEN)
        return responses, packets, status

    server = smbserver.SimpleSMBServer(HOST, port)
    server.addShare("SHARE", str(root))
    server.setSMB2Support(True)
    original = server.getServer().hookSmb2Command(smb3structs.SMB2_CREATE, create)
    server.addCredential("test", 0, "", ntlm.compute_nthash(PASSWORD).hex())
    threading.Thread(target=server.start, daemon=True).start()
    smbclient.ClientConfig(require_secure_negotiate=False)
    stack.callback(server.stop)
    stack.callback(server.getServer().shutdown)


def _s3(port, relayed_port, stack, monkeypatch):
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    settings = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "EC2_METADATA_DISABLED": "true"}
    for name, value in (settings | {"DEFAULT_REGION": "us-east-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("no_proxy", HOST)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": f"http://{HOST}:{relayed_port}"})
    server = ThreadedMotoServer(HOST, port, verbose=False)
    server.start()
    stack.callback(server.stop)
    bucket = boto3.resource("s3", endpoint_url=f"http://{HOST}:{port}").Bucket("bucket")
    bucket.create()
    stack.callback(lambda: bucket.objects.all().delete())
    return lambda: [each.key.rpartition("/")[2] for each in bucket.objects.all()]
