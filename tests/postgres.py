"""A PostgreSQL server on loopback."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.helpers import free_port

USER = "nobody" if os.geteuid() == 0 else None
"""It refuses to run as root."""


class Postgres:
    def __init__(self, programs, home):
        self._programs, self._home, self._port = programs, home, free_port()
        self.uri = f"postgresql+psycopg2://tester@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "--username=tester", "--auth=trust", "--no-sync", "--encoding=UTF8")

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k {self._home}"
        self._run("pg_ctl", "start", "--log=log.txt", "--options", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments, "--pgdata=data"]
        subprocess.run(command, cwd=self._home, user=USER, check=True, stdout=subprocess.DEVNULL)


@contextlib.contextmanager
def postgres():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    found = shutil.which("initdb", path=os.pathsep.join(map(str, [os.environ["PATH"], *debian])))
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        if USER:
            shutil.chown(home, USER)
        database = Postgres(Path(found or pytest.skip("needs PostgreSQL")).parent, home)
        database.start()
        try:
            yield database
        finally:
            with contextlib.suppress(subprocess.CalledProcessError):
                database.crash()
