"""An empty bucket on MinIO, on loopback, behind a relay that counts the requests."""

import contextlib
import os
import re
import socket
import socketserver
import subprocess
import threading

from pyarrow import fs

from tests.helpers import free_port, wait_for

USER, PASSWORD = "tester", "hunter2-hunter2"
REQUEST = re.compile(rb"(?:GET|HEAD|PUT|POST|DELETE) /\S* HTTP/1\.1\r\n")


class Bucket(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128
    uri = "s3://lab"

    def __init__(self, minio_port, host):
        super().__init__((host, 0), _Relay)
        self.minio_port, self.requests = minio_port, []
        self.environment = {
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://{host}:{self.server_address[1]}",
        }

    def count(self, action):
        """The requests that it makes."""
        self.requests.clear()
        action()
        return len(self.requests)


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.minio_port)) as minio:
            threading.Thread(target=_pass_on, args=(minio, self.request, []), daemon=True).start()
            _pass_on(self.request, minio, self.server.requests)


def _pass_on(source, target, requests):
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 20):
            requests.extend(REQUEST.findall(data))
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def minio_bucket(host="127.0.0.1"):
    """Its files go into the current folder. Clients need its `environment`."""
    port = free_port()
    settings = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = f"minio server minio --quiet --address 127.0.0.1:{port} --certs-dir certs".split()

    def make_bucket():
        with contextlib.suppress(OSError):
            where = {"endpoint_override": f"http://127.0.0.1:{port}", "region": "us-east-1"}
            access = {"access_key": USER, "secret_key": PASSWORD, "allow_bucket_creation": True}
            fs.S3FileSystem(**where, **access).create_dir("lab")
            return True

    with (
        subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as server,
        Bucket(port, host) as bucket,
    ):
        threading.Thread(target=bucket.serve_forever, daemon=True).start()
        try:
            wait_for(make_bucket, seconds=60)
            yield bucket
        finally:
            bucket.shutdown()
            server.kill()
