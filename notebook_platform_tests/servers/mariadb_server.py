"""A real MariaDB server on loopback."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from notebook_platform_tests.projects import free_port, require, wait_for


@contextmanager
def mariadb_server():
    """Yields the URL of an empty database."""
    program = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    require(program, "MariaDB's server is not installed; see .ci/install.d/mariadb.sh")
    port, password = free_port(), secrets.token_hex(12)
    with tempfile.TemporaryDirectory(prefix="nbp-mariadb-") as name:
        folder = Path(name)
        common = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M"]
        common += ["--innodb-flush-method=nosync", "--skip-name-resolve"]
        subprocess.run(
            ["mariadb-install-db", *common, "--skip-test-db"], check=True, capture_output=True
        )
        (folder / "start.sql").write_text(
            "CREATE DATABASE shop CHARACTER SET utf8mb4;\n"
            f"CREATE USER etl IDENTIFIED BY '{password}';\nGRANT ALL ON *.* TO etl;\n"
        )
        options = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        options += [f"--init-file={folder}/start.sql", *["--user=root"] * (os.geteuid() == 0)]
        log = folder / "log"
        with (
            log.open("w") as stream,
            subprocess.Popen([program, *common, *options], stderr=stream) as server,
        ):
            try:
                wait_for(
                    lambda: "ready for connections" in log.read_text() or server.poll() is not None,
                    "MariaDB",
                )
                assert server.poll() is None, log.read_text()
                yield f"mariadb+pymysql://etl:{password}@127.0.0.1:{port}/shop"
            finally:
                server.kill()
