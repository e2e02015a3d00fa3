import pytest

from notebook_platform_tests.ingest.sources import Source
from notebook_platform_tests.postgres_server import postgres_server
from notebook_platform_tests.servers.mariadb_server import mariadb_server


@pytest.fixture(scope="module")
def postgres_url():
    with postgres_server() as server:
        yield server.url


@pytest.fixture(scope="module")
def mariadb_url():
    with mariadb_server() as url:
        yield url


def _emptied(url):
    source = Source(url)
    source.clear()
    return source


@pytest.fixture
def postgres(postgres_url):
    return _emptied(postgres_url)


@pytest.fixture
def mariadb(mariadb_url):
    return _emptied(mariadb_url)


@pytest.fixture
def sqlite(sandbox):
    source = Source(f"sqlite:///{sandbox.root}/shop.db")
    source.run("PRAGMA user_version = 1")
    return source


@pytest.fixture(
    params=[
        "sqlite",
        pytest.param("postgres", marks=pytest.mark.service),
        pytest.param("mariadb", marks=pytest.mark.service),
    ]
)
def source(request):
    return request.getfixturevalue(request.param)
