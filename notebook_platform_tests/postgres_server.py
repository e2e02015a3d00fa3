"""A real PostgreSQL server on loopback, for one test module."""

import os
import pwd
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from notebook_platform_tests.projects import free_port, require


@dataclass
class Postgres:
    programs: Path
    folder: Path
    port: int
    password: str

    @property
    def url(self):
        return f"postgresql://dagster:{self.password}@127.0.0.1:{self.port}/dagster"

    def call(self, program, *arguments):
        # PostgreSQL refuses to run as root.
        owner = self.folder.stat()
        identity = {"user": owner.st_uid, "group": owner.st_gid} if os.geteuid() == 0 else {}
        subprocess.run(
            [self.programs / program, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "PGPASSWORD": self.password},
            stdout=subprocess.DEVNULL,
            check=True,
            **identity,
        )

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder} -c fsync=off"
        self.call("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self):
        self.call("pg_ctl", "-D", "data", "-m", "fast", "-w", "stop")


@contextmanager
def postgres_server():
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    require(found, "PostgreSQL's server is not installed; see .ci/install.d/postgresql.sh")
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="nbp-postgres-") as folder:
        server = Postgres(Path(found).resolve().parent, Path(folder), port, secrets.token_hex(12))
        (server.folder / "password").write_text(server.password)
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            for path in (server.folder, server.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        login = ("-U", "dagster", "--pwfile=password", "--auth=scram-sha-256")
        server.call("initdb", "-D", "data", "--no-sync", "--encoding=UTF8", *login)
        server.start()
        try:
            server.call("createdb", "-h", "127.0.0.1", "-p", port, "-U", "dagster", "dagster")
            yield server
        finally:
            server.stop()
