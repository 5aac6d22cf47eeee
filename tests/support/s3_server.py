"""A real S3 server on loopback: SeaweedFS. Tests ask for the `bucket` fixture, which tests/conftest.py imports."""

import contextlib
import http.client
import json
import os
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
import uuid
from pathlib import Path

import pytest

from tests.support.programs import require
from tests.support.waiting import until

WRITER = ("writer", "secret-of-the-writer")
READER = ("reader", "secret-of-the-reader")  # May list and read, but not write.
_PARTS = ("master", "volume", "filer", "s3")


class SeaweedFS:
    def __init__(self, folder):
        import botocore.config
        import botocore.session

        self._folder = Path(folder)
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
            for (key, secret), actions in ((WRITER, ["Admin"]), (READER, ["Read", "List"]))
        ]
        (self._folder / "s3.json").write_text(json.dumps({"identities": identities}))
        # Bound but not listening, so that nobody else gets the ports before the server does.
        self._reservations = {f"{part}.port{kind}": _reserve() for part in _PARTS for kind in ("", ".grpc")}
        self.port = self._reservations["s3.port"].getsockname()[1]
        self.filer_port = self._reservations["filer.port"].getsockname()[1]
        self.client = botocore.session.Session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            aws_access_key_id=WRITER[0],
            aws_secret_access_key=WRITER[1],
            config=botocore.config.Config(proxies={}, retries={"total_max_attempts": 1}, defaults_mode="legacy"),
        )

    def __enter__(self):
        flags = {name: reservation.getsockname()[1] for name, reservation in self._reservations.items()} | {
            "dir": self._folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 1000,  # Each bucket takes several.
            "filer.localSocket": self._folder / "filer.sock",
            "s3": "true",
            "s3.port.iceberg": 0,
            "s3.localSocket": self._folder / "s3.sock",
            "s3.config": self._folder / "s3.json",
        }
        log = self._folder / "weed.log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [require("weed"), "server", *(f"-{name}={value}" for name, value in flags.items())],
                cwd=self._folder,
                env={"HOME": str(self._folder)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            until(lambda: self._process.poll() is not None or self._takes_files(), "SeaweedFS to start")
            assert self._process.poll() is None, log.read_text()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.send_signal(signal.SIGKILL)
        self._process.wait()
        for reservation in self._reservations.values():
            reservation.close()

    def _takes_files(self):
        from botocore.exceptions import BotoCoreError, ClientError

        with contextlib.suppress(BotoCoreError, ClientError):
            with contextlib.suppress(ClientError):
                self.client.create_bucket(Bucket="ready")
            return self.client.put_object(Bucket="ready", Key="ready", Body=bytes(4096))
        return False


class Bucket:
    """A bucket of one test's own, behind a relay of its own, so that an outage strikes no other test."""

    def __init__(self, server):
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self.client = server.client  # botocore's. It goes round the relay, so it works during an outage.
        self.client.create_bucket(Bucket=self.name)
        self._filer_port = server.filer_port
        self.relay = _Relay(server.port)
        self.endpoint = f"http://127.0.0.1:{self.relay.server_address[1]}"
        # For the program under test. It can find no other credentials, and asks no metadata service for any.
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": WRITER[0],
            "AWS_SECRET_ACCESS_KEY": WRITER[1],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
        }

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self.url}/{key}"

    def touch(self, keys):
        """Make many empty files with plain names, at a fraction of the cost of `put`."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._filer_port)) as filer:
            for key in keys:
                filer.request("PUT", f"/buckets/{self.name}/{key}", b"")
                with filer.getresponse() as reply:
                    assert reply.status == 201, reply.read()
                    reply.read()

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def remove(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return sorted(each["Key"] for page in pages for each in page.get("Contents", ()))

    @contextlib.contextmanager
    def outage(self):
        """Every connection is dropped as soon as it is used."""
        self.relay.is_down = True
        try:
            yield
        finally:
            self.relay.is_down = False


class _Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.is_down = False
        self.dropped = 0
        self.respelt = {}  # Words in the server's answers, and what of the same length takes their place.
        self.sent = bytearray()  # All that the server was sent.
        self._port = port
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, client, _):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select([client, server], [], [])[0]:
                    if not (chunk := end.recv(1 << 16)):
                        return
                    if self.is_down:
                        self.dropped += 1
                        return
                    if end is client:
                        self.sent += chunk
                        server.sendall(chunk)
                        continue
                    for words, others in self.respelt.items():
                        chunk = chunk.replace(words, others)
                    client.sendall(chunk)


def _reserve():
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


@pytest.fixture(scope="session")
def s3_server():
    require("weed")
    folder = tempfile.mkdtemp(prefix="weed-")  # Short, because its sockets go there.
    try:
        with SeaweedFS(folder) as server:
            yield server
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """An empty Bucket. Its `env` is put into ours, and so reaches every command that the test starts afterwards."""
    made = Bucket(s3_server)
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in made.env.items():
        monkeypatch.setenv(name, value)
    yield made
    made.relay.shutdown()
    made.relay.server_close()
