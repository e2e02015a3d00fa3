"""Tokens and the audit log, as the commands and the Python API use them."""

import getpass
import json
import stat
from datetime import UTC, datetime, timedelta

import pytest

from notebook_platform.access import audit
from notebook_platform.access.roles import local_actor
from notebook_platform.access.tokens import TokenStore, digest_of, owners_token
from notebook_platform.registry.models.access import Grant
from notebook_platform.server.refusals import TRIES_PER_MINUTE, Tries
from notebook_platform.service import NbpError, Platform
from notebook_platform.service.audit import AuditFilter


def test_a_token_is_shown_once_stored_hashed_and_revoked(sandbox):
    text = sandbox.nbp(
        "tokens", "create", "ci", "--role", "operator", "--expires", "2d"
    ).stdout.strip()
    store = TokenStore(sandbox.project)
    token = store.find(digest_of(text))
    assert (token.name, token.role, token.expires - token.created) == (
        "ci",
        "operator",
        timedelta(2),
    )
    assert "Revoke it" in sandbox.nbp("tokens", "create", "ci", "--role", "admin", code=2).stderr
    assert text not in sandbox.nbp("tokens", "revoke", text, code=2).stderr
    stored = b"".join(
        file.read_bytes() for file in sandbox.project.state.rglob("*") if file.is_file()
    )
    assert text.encode() not in stored
    sandbox.nbp("tokens", "revoke", "ci")
    assert store.find(digest_of(text)) is None
    logged = sandbox.json("audit", "--action", "token", "--outcome", "allowed")
    assert [(one["action"], one["target"], one["user"], one["via"]) for one in logged] == [
        (action, "ci", getpass.getuser(), "cli") for action in ("token.revoke", "token.create")
    ]


def test_an_expired_token_gives_up_its_name(sandbox):
    store, grant = TokenStore(sandbox.project), Grant(role="viewer")
    assert store.create("ci", grant, timedelta(0), "ada")[0].has_expired
    store.create("ci", grant, timedelta(1), "ada")
    assert [one.has_expired for one in store.all()] == [False]


def test_the_owners_token_is_private_and_lasts(sandbox, monkeypatch):
    token = owners_token(sandbox.project)
    assert len(token) == 64 and owners_token(sandbox.project) == token
    assert stat.S_IMODE((sandbox.project.state / "access/token").stat().st_mode) == 0o600
    monkeypatch.setenv("NBP_TOKEN", "given\n")
    assert owners_token(sandbox.project) == "given"


def test_tries_are_bounded_for_each_sender_and_for_all():
    bad = Tries()
    assert sum(bad.admit("one") for _ in range(50)) == TRIES_PER_MINUTE
    assert sum(bad.admit(str(n)) for n in range(5000)) == 9 * TRIES_PER_MINUTE


def test_the_log_is_filtered_and_outlasts_a_cut_line(sandbox):
    def add(action, **facts):
        entry = audit.entry_by(local_actor(), action)
        audit.append(sandbox.project, entry.model_copy(update=facts))

    def found(**wanted):
        return [one.target for one in Platform(sandbox.root).audit.list(AuditFilter(**wanted))]

    add("run.start", target="1", workflows=["a"], environments=["dev"])
    [file] = (sandbox.project.state / "audit").iterdir()
    old = json.loads(file.read_text()) | {"time": "2020-01-01T12:00:00Z", "target": "old"}
    (file.parent / "2020-01-01.jsonl").write_text(json.dumps(old))
    file.write_text(file.read_text() + '{"format": 1, "ti')
    add("schedule.pause", target="2\n2027 root cli token.create", user="Ada", outcome="refused")
    assert len(found()) == 3
    assert found(action="run") == found(workflow="a") == found(environment="dev") == ["1", "old"]
    assert found(user="ada") == found(outcome="refused") == found(target="2") == found()[:1]
    assert found(since="1d") == found(since="2020-01-01T13:00") == found()[:2]
    assert found(until=f"{datetime.now(UTC) - timedelta(2):%Y-%m-%d}") == ["old"]
    assert len(sandbox.nbp("audit").stdout.splitlines()) == 4
    with pytest.raises(NbpError, match=r"run\.start"):
        found(action="run.strat")
    file.write_text('{"format": 99}\n')
    with pytest.raises(NbpError, match="newer Notebook Platform"):
        found()


def test_changes_are_logged_and_looks_are_not(sandbox):
    platform = Platform(sandbox.root)
    platform.files.copy(sandbox.write("a.txt", "a"), "dbfs:/a.txt")
    platform.files.copy("dbfs:/a.txt", "b.txt")
    platform.files.list()
    with pytest.raises(NbpError):
        platform.files.copy("a.txt", "https://me:hunter2@example.com/a?sig=hunter2")
    platform.files.remove("dbfs:/a.txt")
    assert [(one.action, one.outcome, one.via, one.target) for one in platform.audit.list()] == [
        ("files.write", "allowed", "python", "remove dbfs:/a.txt"),
        ("files.write", "failed", "python", "copy to https://..."),
        ("files.write", "allowed", "python", "copy to dbfs:/a.txt"),
    ]


def test_a_task_inherits_neither_the_token_nor_the_clients_secret(sandbox):
    oidc = "{issuer: 'https://login.example.com', client_id: a, client_secret: {env: OIDC_SECRET}}"
    sandbox.write("platform.yaml", f"access: {{oidc: {oidc}}}")
    sandbox.notebook(
        "a.ipynb",
        "import os\nassert not {'NBP_TOKEN', 'OIDC_SECRET'} & os.environ.keys()",
        "assert 'NBP_TOKEN' not in open('/proc/self/environ').read()",
    )
    run = sandbox.json("run", "a.ipynb", env={"NBP_TOKEN": "a-token", "OIDC_SECRET": "a-secret"})
    [entry] = Platform(sandbox.root).audit.list()
    assert (entry.action, entry.via, entry.target) == ("run.start", "cli", run["run_id"])
