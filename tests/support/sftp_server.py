"""A real SFTP server on loopback, over a folder."""

import asyncio
import threading

import asyncssh

from .federation import HOST, free_port

PASSWORD = "only-for-this-test"


class SftpServer:
    def __init__(self, root):
        self.root, self.port = root, free_port()
        self.passwords, self.password = [], PASSWORD
        self.url = f"sftp://test:{PASSWORD}@{HOST}:{self.port}/rules"
        self._host_key = asyncssh.generate_private_key("ssh-ed25519")
        self._thread = None

    def known_host(self, port=None):
        """This server's line in known_hosts."""
        return f"[{HOST}]:{port or self.port} {self._host_key.export_public_key().decode()}"

    def start(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)), daemon=True)
        self._thread.start()
        if not ready.wait(120):
            raise RuntimeError("the SFTP server did not start")

    def stop(self):
        """Close the port and cut every connection, as an outage would."""
        if self._thread:
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()
            self._thread = None

    async def _serve(self, ready):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        connections, server = [], self

        class Login(asyncssh.SSHServer):
            def connection_made(self, connection):
                connections.append(connection)

            def password_auth_supported(self):
                return True

            def validate_password(self, username, password):
                server.passwords.append(password)
                return password == server.password

        listener = await asyncssh.listen(
            HOST,
            self.port,
            server_factory=Login,
            server_host_keys=[self._host_key],
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(self.root)),
            gss_host=None,
            reuse_address=True,
        )
        ready.set()
        await self._stopping.wait()
        listener.close()
        for connection in connections:
            connection.abort()
            await connection.wait_closed()
