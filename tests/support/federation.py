"""A real SuperLink and SuperNodes on loopback, with everything that calls out switched off."""

import contextlib
import json
import os
import signal
import site
import socket
import subprocess
import sys
import time
from pathlib import Path

HOST = "127.0.0.1"
OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "NO_PROXY": HOST,
    "no_proxy": HOST,
}
PATIENCE_SECONDS = 900


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def as_pairs(settings):
    """The `key=value` list that Flower's options take."""
    return " ".join(
        f"{key}='{value}'" if isinstance(value, str | Path) else f"{key}={json.dumps(value)}"
        for key, value in settings.items()
    )


class Federation:
    """Starts a SuperLink on entry, and stops every process that it started on exit."""

    def __init__(self, folder, *, simulation=False):
        self.folder = Path(folder)
        self.port = free_port()
        self._simulation = simulation
        self._processes = {}

    def __enter__(self):
        # Ray probes for a cloud metadata server unless this file is in the home folder.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        (self._home("run") / "config.toml").write_text(
            f'[superlink.local-test]\naddress = "{HOST}:{self.port}"\ninsecure = true\n'
        )
        mode = ["--simulation"] if self._simulation else []
        self._start("link", "flower-superlink", "--insecure", "--host", HOST, "--port", self.port, *mode)
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self.wait_until(self._listening, "link")
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        for name in [name for name in self._processes if name != "link"]:
            self.kill(name)
        self.stop("link")  # its helper has a session of its own, and is stopped by an orderly exit

    def start_node(self, name, node_config, *, link_port=None):
        """`node_config` is the settings, or the path of their file."""
        config = node_config if isinstance(node_config, Path) else as_pairs(node_config)
        self._start(
            name,
            *("flower-supernode", "--insecure", "--superlink", f"{HOST}:{link_port or self.port}"),
            *("--host", HOST, "--port", free_port(), "--node-config", config),
        )

    def start_run(self, app, run_config, *options):
        """Submit an app whose ServerApp ends by writing JSON to the path in its `result` setting."""
        self._result.unlink(missing_ok=True)
        self.submit(app, {**run_config, "result": self._result}, *options)

    def submit(self, app, run_config, *options):
        pairs = as_pairs(run_config)
        self._start("run", "flwr", "run", app, "local-test", "--stream", "--run-config", pairs, *options)

    def finish_run(self):
        self.wait_until(self._result.exists, "run")
        self._processes.pop("run").wait(PATIENCE_SECONDS)
        return json.loads(self._result.read_text())

    def stop(self, name):
        """End a process in good order. A node then tells the SuperLink that it leaves."""
        self._processes[name].terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._processes[name].wait(30)
        self.kill(name)

    def kill(self, name):
        """SIGKILL a process together with the helpers that it started."""
        process = self._processes.pop(name)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def wait_until(self, condition, name):
        """Wait for `condition`, for as long as the process called `name` lives."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._processes[name].poll() is None and time.monotonic() < deadline and not condition():
            time.sleep(0.2)
        if not condition():
            raise RuntimeError(f"gave up waiting on {name}:\n{self.log(name)[-6000:]}")

    @property
    def _result(self):
        return self.folder / "result.json"

    def _listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def _home(self, name):
        home = self.folder / f"{name}-home"
        home.mkdir(exist_ok=True)
        return home

    def _start(self, name, *command):
        environment = {
            **os.environ,
            **OFFLINE,
            "HOME": str(self.folder),
            "PYTHONUSERBASE": site.getuserbase(),
            "FLWR_HOME": str(self._home(name)),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        with (self.folder / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [str(part) for part in command],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
