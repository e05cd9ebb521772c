"""Run this app on Flower's simulation engine, offline, in a folder that is removed afterwards."""

import argparse
import os
import site
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HOST = "127.0.0.1"


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=10)
    methods = ["plain", "ternary", "multilevel", "secure", "secure-dp", "sqsgd", "private"]
    parser.add_argument("--method", choices=methods, default="multilevel")
    parser.add_argument("--epsilon-per-round", type=float, default=400.0, help="for sqsgd and private")
    parser.add_argument("--epsilon", type=float, default=3.0, help="for secure-dp: the total for the run")
    return parser.parse_args()


def write_settings(home, port, options):
    """Make the keys, the simulated nodes' settings and Flower's connection."""
    command = ["flower", home, "--nodes", options.clients, "--method", options.method, "--port", port]
    if options.method in ("sqsgd", "private"):
        command += ["--budget", options.epsilon_per_round * options.rounds]
    if options.method == "secure-dp":
        command += ["--epsilon", options.epsilon]
    subprocess.run(
        [sys.executable, "-m", "hushgrad", *map(str, command)], check=True, stdout=subprocess.DEVNULL
    )
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray looks for a cloud metadata server


def offline_environment(home):
    return os.environ | {
        "HOME": str(home),
        "FLWR_HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def wait_for(link, port):
    while link.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                return
        time.sleep(0.2)
    sys.exit("The SuperLink did not start.")


def simulate(home, options):
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    write_settings(home, port, options)
    environment = offline_environment(home)
    epsilon = options.epsilon if options.method == "secure-dp" else options.epsilon_per_round
    serve = ["flower-superlink", "--insecure", "--simulation", "--host", HOST, "--port", str(port)]
    run = [
        *("flwr", "run", Path(__file__).parent, "trial", "--stream"),
        *("--federation-config", f"num-supernodes={options.clients} client-resources-num-cpus=1"),
        *("--run-config", f"rounds={options.rounds} method='{options.method}'"),
        *("--run-config", f"epsilon={epsilon}"),
    ]
    with subprocess.Popen(serve, env=environment, stdout=subprocess.DEVNULL) as link:
        try:
            wait_for(link, port)
            subprocess.run(run, env=environment, check=True)
        finally:
            link.terminate()
    # `flwr run` succeeds even when the app fails.
    if not (home / "digits.safetensors").exists():
        sys.exit("The run did not finish.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        simulate(Path(folder) / "trial", parse_options())
