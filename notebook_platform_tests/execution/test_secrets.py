"""No secret reaches a notebook, a log, a message or a value."""

import json

import pytest

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.secrets import redactor_of
from notebook_platform.registry.values import Argument
from notebook_platform_tests.execution.attempts import run_cells, run_script

pytestmark = pytest.mark.usefixtures("warm")
SECRET = "hunter2 <p@ss'w\\ord>"
GET = "secret = dbutils.secrets.get('warehouse', 'password')"


@pytest.fixture(autouse=True)
def platform(sandbox, monkeypatch):
    monkeypatch.setenv("WAREHOUSE_PASSWORD", SECRET)
    sandbox.write("token.txt", "token-from-a-file\n")
    sandbox.write(
        "platform.yaml",
        """
        secrets:
          warehouse: {password: {env: WAREHOUSE_PASSWORD}, unset: {env: NOT_SET_ANYWHERE}}
          api: {token: {file: token.txt}}
        destinations:
          oncall: {url: {env: ONCALL_URL}}
        """,
    )


def all_that_is_kept(ran):
    files = [path for path in ran.attempt.folder.rglob("*") if path.is_file()]
    return f"{ran.message}{ran.traceback}" + "".join(path.read_text() for path in files)


def test_a_secret_is_redacted_wherever_it_goes(sandbox):
    live, handled = [], []
    ran = run_cells(
        sandbox,
        f"{GET}\nassert len(secret) == {len(SECRET)} and password == secret",
        "print(secret)",
        "for letter in secret + '\\n':\n    print(letter, end='', flush=True)",
        "import os\nfor letter in secret + '\\n':\n    os.write(2, letter.encode())",
        "import json, urllib.parse\nprint(json.dumps(secret), urllib.parse.quote(secret))",
        "import html\ndisplayHTML(html.escape(secret))\n[secret, secret.encode()]",
        "from notebook_platform.runtime.session import current\ncurrent().call('log', secret)",
        "raise KeyError('x' * 990 + secret)",
        parameters={"password": Argument("", None, own=True, secret=("warehouse", "password"))},
        on_output=lambda stream, text: live.append(text),
        handlers={"log": handled.append},
    )
    assert ran.cell == 8
    assert "hunter" not in all_that_is_kept(ran) + "".join(live)
    assert ran.log.startswith("[REDACTED]\n" * 3 + '"[REDACTED]" [REDACTED]\n')
    assert handled == ["[REDACTED]"]
    assert "[REDACTED]" in ran.traceback


def test_an_exit_value_is_redacted_in_the_notebook_but_a_calling_notebook_gets_it_whole(sandbox):
    sandbox.notebook("notebooks/child.ipynb", GET, "dbutils.notebook.exit(secret)")
    ran = run_cells(
        sandbox,
        f"got = dbutils.notebook.run('./child', 0)\nassert len(got) == {len(SECRET)}",
        "print(got)\ndbutils.notebook.exit(got)",
    ).succeeded()
    assert "hunter" not in all_that_is_kept(ran)


def test_a_scripts_secrets_are_redacted(sandbox):
    ran = run_script(
        sandbox,
        "import sys\nprint(sys.argv[1])\nraise ValueError(sys.argv[1])",
        arguments=("abc123",),
        redacted=["abc123"],
    )
    assert ran.message == "line 3: ValueError: [REDACTED]"
    assert "abc123" not in all_that_is_kept(ran)


def test_a_declared_secret_is_redacted_even_when_read_past_dbutils(sandbox):
    assert run_cells(sandbox, "!cat ../token.txt").log == "[REDACTED]\n"


def test_a_task_inherits_the_environment_without_the_credentials(sandbox, monkeypatch):
    hidden = ["WAREHOUSE_PASSWORD", "ONCALL_URL", "RUNS_DB_PASSWORD"]
    for name in [*hidden, "ORDINARY"]:
        monkeypatch.setenv(name, "set")
    home = sandbox.write(
        "home/dagster.yaml",
        "storage: {postgres: {postgres_db: {password: {env: RUNS_DB_PASSWORD}}}}",
    ).parent
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    source = "import json, os, psutil\n"
    source += "print(json.dumps([*os.environ, *psutil.Process().environ()]))"
    for run in (run_cells, run_script):
        names = json.loads(run(sandbox, source).succeeded().log)
        assert "ORDINARY" in names
        assert set(names).isdisjoint(hidden)


@pytest.mark.parametrize(
    ("scope", "key", "said"),
    [
        ("warehose", "password", 'Did you mean "warehouse"?'),
        ("warehouse", "pasword", 'Did you mean "password"?'),
        ("warehouse", "unset", "NOT_SET_ANYWHERE"),
    ],
)
def test_a_missing_secret_is_named(sandbox, scope, key, said):
    assert said in run_cells(sandbox, f"dbutils.secrets.get({scope!r}, {key!r})").message


def test_an_account_reads_only_its_scopes(sandbox):
    listing = "print([scope.name for scope in dbutils.secrets.listScopes()])"
    ran = run_cells(sandbox, listing, GET, secret_scopes=frozenset({"api"}))
    assert ran.printed(0) == "['api']\n"
    assert (ran.error_code, ran.cell) == (ErrorCode.PERMISSION_DENIED, 2)


def test_the_heartbeats_address_is_a_secret(sandbox):
    address = "https://monitor.example.com/ping/5f0c1e7a9b"
    sandbox.write("platform.yaml", f"heartbeat: {{url: '{address}'}}")
    assert redactor_of(sandbox.project).text(f"GET {address}") == "GET [REDACTED]"
