"""A real Ray cluster of several nodes on this machine.

Ray probes outside hosts and cloud metadata addresses as it starts. So it runs only in a network namespace that has
nothing but loopback, along with its drivers and their servers. A PID namespace sees to it that nothing is left.
"""

import contextlib
import itertools
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support import programs
from tests.support.daemon import OLMWATCH, Program, environment
from tests.support.waiting import until

REPOSITORY = Path(__file__).parents[2]
INSIDE = "OLMTEST_IN_NAMESPACE"
HEAD = "127.0.0.1:6379"
# The shell stays, as process 1, to collect orphans.
IN_NAMESPACE = [
    *("setpriv", "--pdeathsig", "KILL", "unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"),
    *("env", f"{INSIDE}=1", "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"),
]
# A busy machine must not look like a dead node. One that is dead refuses connections, and so is still known at once.
PATIENT = {
    "RAY_raylet_start_wait_time_s": "300",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_gcs_rpc_server_connect_timeout_s": "60",
    "RAY_grpc_keepalive_timeout_ms": "300000",
    "RAY_health_check_timeout_ms": "300000",
    "RAY_health_check_period_ms": "1000",
}
STARTS = 3  # Tries for each node. Some of the deadlines for Ray's start cannot be set.


def insist_on_loopback():
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"] or not os.environ.get(INSIDE):
        raise RuntimeError(f"Ray may run only in a namespace of its own with loopback alone. Here are: {interfaces}")


def isolated(test):
    """Has a pytest of its own run the test, fixtures and all, in such a namespace. Marks go above this."""
    if os.environ.get(INSIDE):
        return test

    def from_outside(request):
        for program in ("setpriv", "unshare", "ip"):
            programs.require(program)
        if subprocess.run([*IN_NAMESPACE, "true"], check=False).returncode:
            programs.unavailable("making a network namespace is not permitted")
        folder = request.getfixturevalue("tmp_path") / "inside"
        pytest = [sys.executable, "-m", "pytest", "-q", "-m", "", "-p", "no:cacheprovider", f"--basetemp={folder}"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        command = [*IN_NAMESPACE, *pytest, request.node.nodeid]
        ended = subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True, check=False)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        if "1 passed" not in ended.stdout:
            programs.unavailable(ended.stdout)

    return from_outside


class Node:
    def __init__(self, command, env, log):
        insist_on_loopback()
        self._log = log
        self._state = Path(env["XDG_STATE_HOME"])
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )

    def comes_up(self):
        until(lambda: self._process.poll() is not None or "Ray runtime started" in self._log.read_text(), "Ray", 300)
        return self._process.poll() is None

    def processes(self):
        with contextlib.suppress(psutil.Error):
            return [top := psutil.Process(self._process.pid), *top.children(recursive=True)]
        return []

    def actors(self):
        return [each for each in self.processes() if _title(each).startswith("ray::OlmwatchWorker")]

    def offspring(self):
        """What olmwatch's workers have started here."""
        found = []
        for actor in self.actors():
            with contextlib.suppress(psutil.Error):
                found += actor.children(recursive=True)
        return found

    def has_spooled(self, content):
        """Whether a worker here has this document in hand."""
        for folder, _, names in os.walk(self._state):
            for name in names if "spool" in folder else ():
                with contextlib.suppress(OSError):
                    if Path(folder, name).read_bytes() == content:
                        return True
        return False

    def kill(self, spare=()):
        """SIGKILL Ray's own processes, but for `spare`. What olmwatch has started there must end by itself."""
        spared = [*self.offspring(), *spare]
        doomed = [each for each in self.processes() if each not in spared] if self._process.poll() is None else []
        # All are stopped first, so that none lives to see another's end and to take its leave in good order.
        for act, process in itertools.product((psutil.Process.suspend, psutil.Process.kill), doomed):
            with contextlib.suppress(psutil.Error):
                act(process)
        self._process.wait()


class Cluster:
    """Use it in `with`. The head has no CPUs, so it runs no worker. Nodes have none of the drivers' settings."""

    def __init__(self):
        insist_on_loopback()
        self.folder = Path(tempfile.mkdtemp(prefix="ray-"))  # Short, because its sockets go there.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.nodes = []
        self._env = {
            "HOME": str(self.folder),
            "RAY_TMPDIR": str(self.folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "AWS_EC2_METADATA_DISABLED": "true",
            **PATIENT,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, *nodes):
        """The head, and a node for each dict of keywords to `add`. Returns those nodes."""
        self.head = self._start(["--head", "--port=6379", "--include-dashboard=false", "--num-cpus=0"])
        return [self.add(**each) for each in nodes]

    def add(self, cpus=1, gpus=0, launcher=(), **variables):
        flags = [f"--address={HEAD}", f"--num-cpus={cpus}", f"--num-gpus={gpus}"]
        return self._start(flags, launcher, variables)

    def driver(self, home, *arguments, address=HEAD, **settings):
        """An olmwatch command with --ray, started. Keywords are as for `daemon.environment`."""
        insist_on_loopback()
        env = environment(home, **self._env | {"server__poll_interval": 0.3} | settings)
        return Program(home, [*arguments, "--ray", address], env, OLMWATCH).launch()

    def logs(self):
        """All that Ray has logged, and that its workers have printed."""
        files = (self.folder / "ray/session_latest/logs").rglob("*")
        return "".join(file.read_text(errors="replace") for file in files if file.is_file())

    def _start(self, flags, launcher=(), variables=None):
        number = len(self.nodes)
        env = self._env | {
            "PATH": os.environ["PATH"],
            "XDG_STATE_HOME": str(self.folder / f"state-{number}"),
            "PYTHONUNBUFFERED": "1",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_memory_monitor_refresh_ms": "0",  # The memory that other tests use is none of its business.
        }
        ports = 20_000 + 1000 * number
        command = [
            *(*launcher, str(Path(sys.executable).with_name("ray")), "start", "--block", "--disable-usage-stats"),
            *("--node-ip-address=127.0.0.1", "--object-store-memory=80000000", "--dashboard-agent-listen-port=0"),
            *(f"--min-worker-port={ports}", f"--max-worker-port={ports + 999}", "--include-log-monitor=false", *flags),
        ]
        variables = {name: str(value) for name, value in (variables or {}).items()}
        log = self.folder / f"node-{number}.log"
        for _ in range(STARTS):
            self.nodes[number:] = [node := Node(command, env | variables, log)]
            if node.comes_up():  # One at a time, or two may choose the same name for their sockets.
                return node
        raise AssertionError(log.read_text())


def summary_in(log):
    """What --json printed. Ray may write to the same console after it."""
    return json.JSONDecoder().raw_decode(log, log.index("{\n"))[0]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _title(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""
