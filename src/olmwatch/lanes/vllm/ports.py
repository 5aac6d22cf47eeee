"""Whose port it is."""

import socket
from collections.abc import Collection

import psutil

from olmwatch.lanes.vllm.command import HOST


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # The last run's connections linger a while.
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def stranger_listens(port: int, ours: Collection[psutil.Process]) -> bool:
    """Whether a process that is not one of `ours` is seen to listen on the port. Blocks.

    That vLLM runs and the port answers proves nothing: it listens only after minutes of loading, and sets
    SO_REUSEPORT, so it shares a port with another vLLM without complaint.
    """
    try:
        listeners = {
            connection.pid
            for connection in psutil.net_connections("tcp")
            if connection.status == psutil.CONN_LISTEN
            and connection.laddr
            and connection.laddr.port == port
            and connection.laddr.ip in (HOST, "0.0.0.0", "::")
        }
    except (psutil.Error, OSError):  # A sandbox may hide the kernel's tables.
        return False
    if any(map(_hides_its_sockets, ours)):
        listeners.discard(None)  # A socket with no known owner may then be ours.
    return bool(listeners - {process.pid for process in ours})


def _hides_its_sockets(process: psutil.Process) -> bool:
    """As one does that a wrapper runs as another user."""
    try:
        process.num_fds()
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)
    return False
