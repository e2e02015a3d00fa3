from itertools import count

import pytest

from notebook_platform_tests.postgres_server import postgres_server


@pytest.fixture(scope="package")
def new_database():
    """Makes an empty PostgreSQL database at each call, and gives its address."""
    names = (f"db{number}" for number in count())
    with postgres_server() as server:
        # Dagster connects for each query, and SCRAM would be half the cost of these tests.
        login = ("-h", "127.0.0.1", "-p", server.port, "-U", "dagster")
        change = f"SET password_encryption = md5; ALTER ROLE dagster PASSWORD '{server.password}'"
        (server.folder / "data/pg_hba.conf").write_text("host all all 127.0.0.1/32 md5\n")
        server.call("psql", *login, "-c", "SELECT pg_reload_conf()", "-c", change)

        def make():
            name = next(names)
            server.call("createdb", *login, name)
            return f"{server.url.rpartition('/')[0]}/{name}"

        yield make


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.service)])
def databases(request, sandbox, tmp_path, monkeypatch):
    """Puts the sandbox on each database in turn, and gives the `postgres_url` of each restore."""
    if request.param == "sqlite":
        return lambda: None
    make = request.getfixturevalue("new_database")
    (home := tmp_path / "home").mkdir()
    (home / "dagster.yaml").write_text("storage: {postgres: {postgres_url: {env: PG_URL}}}")
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    monkeypatch.setenv("PG_URL", make())
    return make
