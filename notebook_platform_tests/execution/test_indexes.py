"""Private indexes, and a leading %pip, against index servers on loopback."""

import os
import re
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from pip._internal.models.index import PyPI
from pytest_httpserver import HTTPServer
from werkzeug import Response

from notebook_platform.execution.packages import uv_settings
from notebook_platform.execution.packages.pip_settings import pip_settings
from notebook_platform.notebooks.analysis.leading_pip import leading_pip
from notebook_platform.notebooks.formats.reader import read_plain
from notebook_platform_tests.execution.attempts import run_cells, run_script
from notebook_platform_tests.execution.test_virtualenvs import SHOW, wheel

pytestmark = pytest.mark.usefixtures("warm")
PASSWORD = "index-pass-83c1"


class Index:
    def __init__(self, sandbox, server, password=None):
        self._sandbox, self._password, self._wheels, self.asked = sandbox, password, {}, []
        server.expect_request(re.compile(".*")).respond_with_handler(self._answer)
        login = f"team:{password}@" if password else ""
        self.url = f"http://{login}{server.host}:{server.port}/simple"

    def add(self, name, version, text=None):
        file = self._sandbox.root / wheel(self._sandbox, name, version, text)
        self._wheels[file.name] = file.read_bytes()

    def _answer(self, request):
        name = request.path.strip("/").rpartition("/")[2]
        self.asked.append(name)
        if self._password and getattr(request.authorization, "password", "") != self._password:
            return Response(status=401)
        if name in self._wheels:
            return Response(self._wheels[name])
        links = [
            f'<a href="/{one}">{one}</a>' for one in self._wheels if one.startswith(f"{name}-")
        ]
        return Response("".join(links), 200 if links else 404, content_type="text/html")


@pytest.fixture
def indexes(sandbox, monkeypatch, tmp_path):
    """A private index, and one in the place of the public one, which uv asks by default."""
    (sandbox.root / "wheels").mkdir()
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("PIP_CACHE_DIR", str(tmp_path / "pip"))
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(sandbox.root / "pip.conf"))
    with HTTPServer("127.0.0.1") as first, HTTPServer("127.0.0.1") as second:
        private, public = Index(sandbox, first, PASSWORD), Index(sandbox, second)
        private.add("greeting", "1.0", "private")
        public.add("greeting", "9.0", "a stranger's")
        public.add("common", "1.0")
        monkeypatch.setenv("UV_DEFAULT_INDEX", public.url)
        yield private, public


def configure(sandbox, index, extra=""):
    sandbox.write("pip.conf", f"[global]\nindex-url = {index}\nextra-index-url = {extra}")


@pytest.mark.parametrize("is_main", [True, False])
def test_a_private_name_is_never_looked_up_on_the_public_index(sandbox, indexes, is_main):
    private, public = indexes
    configure(sandbox, *([private.url] if is_main else [public.url, private.url]))
    ran = run_script(
        sandbox, f"import common; {SHOW}", task={"requirements": ["greeting", "common"]}
    )

    assert ran.succeeded().log.endswith("private\n")
    assert "common" in public.asked and "greeting" not in public.asked
    kept = (file for file in (sandbox.root / ".nbp").rglob("*") if file.is_file())
    assert not [file for file in kept if PASSWORD.encode() in file.read_bytes()[:100_000]]


def test_a_refused_password_or_a_broken_pip_conf_installs_nothing(sandbox, indexes):
    private, public = indexes
    task = {"requirements": ["greeting"]}
    configure(sandbox, public.url, private.url.replace(PASSWORD, "expired-pass-11"))
    refused = run_script(sandbox, SHOW, task=task)
    assert refused.error_code == "EnvironmentError" and "expired" not in refused.message
    sandbox.write("pip.conf", f"index-url = {private.url}")
    assert "Correct pip.conf" in run_script(sandbox, SHOW, task=task).message
    assert not public.asked


def test_a_leading_pip_installs_once(sandbox, indexes):
    private, _ = indexes
    configure(sandbox, private.url)
    cells = "%pip install greeting", "dbutils.library.restartPython()", SHOW
    assert run_cells(sandbox, *cells).succeeded().printed(-1) == "private\n"
    private.asked.clear()

    again = run_cells(sandbox, *cells).succeeded()
    assert again.printed(-1) == "private\n" and "to greeting==1.0" in again.log
    assert not private.asked
    missing = run_cells(sandbox, "x = 1", "%pip install lacking")
    assert (missing.error_code, missing.cell) == ("NotebookError", 2)


@pytest.mark.parametrize(
    ("cells", "cached"),
    [
        (["import os\n!pip install -q a b >/dev/null", "%pip install 'c>=1'"], ["a", "b", "c>=1"]),
        (["%%capture\n%pip install a", "import a\n%pip install b"], ["a"]),
        (["%cd tools", "%pip install ."], []),
        (["import os\nos.environ['PIP_INDEX_URL'] = url", "%pip install a"], []),
        (["if gpu:\n    %pip install a"], []),
        (["%pip install {name}"], []),
        (["%pip install --target=lib a"], []),
        (["%pip install a", "%pip uninstall -y a"], []),
    ],
)
def test_only_a_command_that_nothing_before_it_can_affect_is_cached(sandbox, cells, cached):
    found = leading_pip(read_plain(sandbox.notebook("a.ipynb", *cells), "a.ipynb"))
    assert [name for command in found.commands for name in command.packages] == cached


PUBLIC = PyPI.simple_url


@pytest.mark.parametrize(
    ("index", "extras", "expected"),
    [
        ("ours", [], {"UV_INDEX_URL": "ours"}),
        ("ours", [PUBLIC], {"UV_EXTRA_INDEX_URL": "ours"}),
        (PUBLIC, ["ours"], {"UV_EXTRA_INDEX_URL": "ours"}),
        ("ours", ["more"], {"UV_EXTRA_INDEX_URL": "more", "UV_INDEX_URL": "ours"}),
    ],
)
def test_the_public_index_is_asked_last_or_not_at_all(sandbox, index, extras, expected):
    configure(sandbox, index, " ".join(extras))
    placement = SimpleNamespace(env={"PIP_CONFIG_FILE": str(sandbox.root / "pip.conf")})
    running = Mock(attempt=SimpleNamespace(project=sandbox.project), placement=placement)
    pip = pip_settings(running, [])
    assert uv_settings._indexes(pip, {}, None, None) == expected
