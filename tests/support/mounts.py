"""Filesystems that fill up, vanish and hang, in a mount namespace that nobody else sees."""

import contextlib
import os
import subprocess
from pathlib import Path

from tests.support import programs
from tests.support.daemon import OLMWATCH

# Root, less its power to ignore permissions.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


class Mounts:
    """Use it in `with`. Start the daemon with `launcher`, and reach what it sees through `inside`."""

    def __enter__(self):
        self._holder = subprocess.Popen(
            [programs.require("unshare"), "--mount", "--propagation", "private", "cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        with contextlib.suppress(BrokenPipeError):
            self._holder.stdin.write(b"\n")
        if not self._holder.stdout.readline():
            self.__exit__()
            programs.unavailable("mounting is not permitted")
        self.enter = ["nsenter", "--mount", "--target", str(self._holder.pid)]
        self.launcher = [*self.enter, *OLMWATCH]
        return self

    def __exit__(self, *_):
        self._holder.communicate()

    def inside(self, path):
        return Path(f"/proc/{self._holder.pid}/root{path}")

    def run(self, *command, **options):
        return subprocess.run([*self.enter, *map(str, command)], check=True, timeout=90, **options)

    def tmpfs(self, point, size="16m"):
        self.inside(point).mkdir(parents=True, exist_ok=True)
        self.run("mount", "-n", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", point)
        return self.inside(point)

    def bind(self, folder, point, options="rw"):
        for each in (folder, point):
            self.inside(each).mkdir(parents=True, exist_ok=True)
        self.run("mount", "-n", "-o", f"bind,{options}", folder, point)

    def unmount(self, point):
        self.run("umount", "-n", "--no-canonicalize", "--lazy", point)

    @contextlib.contextmanager
    def hung(self, point):
        """Cover a folder with a FUSE mount whose server never answers."""
        try:
            device = os.open("/dev/fuse", os.O_RDWR)
        except OSError as error:
            programs.unavailable(f"cannot open /dev/fuse: {error.strerror}")
        try:
            options = f"fd={device},rootmode=40000,user_id=0,group_id=0"
            self.run("mount", "-nic", "-t", "fuse.hung", "-o", options, "hung", point, pass_fds=[device])
            yield
        finally:
            os.close(device)
        self.unmount(point)


def fill(folder):
    """Take all the room that is left on a folder's disk, with a hidden file."""
    filler = folder / ".filler"
    with filler.open("ab", buffering=0) as file, contextlib.suppress(OSError):
        while True:
            file.write(bytes(1 << 16))
    return filler
