"""What a backup's file holds, and which files and targets are refused."""

import os
import resource
import sqlite3
import stat
import subprocess
import tarfile
import tracemalloc
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import pytest

from notebook_platform.backup.archive import ArchiveWriter, new_digest
from notebook_platform.backup.manifest import Manifest
from notebook_platform.base.locks import locked
from notebook_platform.service import NbpError, Platform
from notebook_platform_tests.backup.copies import copy_of, stamps

TAKEN = [
    "workflows/a.yaml",
    "notebooks/sub folder/größe " + "x" * 120 + ".py",
    ".git/HEAD",
    "data/access/token",
    ".nbp/audit/2026-01-01.jsonl",
    ".nbp/alerts/run.to.event.json",
    ".nbp/cache/last-valid/0/a.yaml",
    ".nbp/versions/a/1/files/a.py",
    ".nbp/environments/prod/files/Volumes/a/b/c/d.csv",
]
LEFT = [
    "env/pyvenv.cfg",
    "conda/conda-meta/history",
    ".mypy_cache/CACHEDIR.TAG",
    "notebooks/__pycache__/a.pyc",
    ".nbp/access/token",
    ".nbp/access/session-key",
    ".nbp/access/tokens/a.json",
    ".nbp/access/people/a.json",
    ".nbp/cache/inputs/a",
    ".nbp/compute/ledger.json",
    ".nbp/workers/run@host",
    ".nbp/outputs/_staging/a/b",
    ".nbp/alerts/.draft-0",
]


@pytest.fixture(scope="module")
def backup(module_sandbox, tmp_path_factory):
    for name in TAKEN + LEFT:
        module_sandbox.write(name, f"# {name}")
    module_sandbox.write("large.bin", "x" * 3_000_001).chmod(0o751)
    file = tmp_path_factory.mktemp("backups") / "project.tar"
    return Platform(module_sandbox.root).backups.create(file).file


def refusal(file, folder, **options):
    with pytest.raises(NbpError) as raised:
        Platform.restore(file, folder, **options)
    return str(raised.value)


@contextmanager
def files_limited_to(size):
    """Makes a write fail part of the way through a file, as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_files_come_back_with_their_times_and_tokens_and_caches_do_not(
    backup, module_sandbox, tmp_path
):
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    listed = subprocess.run(["tar", "-tf", backup], capture_output=True, text=True, check=True)
    assert "project/workflows/a.yaml\n" in listed.stdout and ".nbp/access" not in listed.stdout
    printed = module_sandbox.nbp("restore", backup, tmp_path / "copy").stdout
    assert "holds no API tokens" in printed
    old, new = stamps(module_sandbox.root), stamps(tmp_path / "copy")
    assert [new.get(name) for name in TAKEN] == [old[name] for name in TAKEN]
    assert not new.keys() & LEFT
    modes = (
        stat.S_IMODE((tmp_path / "copy" / name).stat().st_mode) for name in ("large.bin", ".nbp")
    )
    assert list(modes) == [0o751, 0o700]
    assert [one.name for one in (module_sandbox.root / ".nbp/cache/backup").iterdir()] == ["lock"]


def flipped(content, at):
    changed = bytearray(content)
    changed[at] ^= 1
    return changed


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-1], "cut off"),
        (lambda content: content[: len(content) // 1024 * 512], "cut off"),
        (lambda content: content[:600], "cut off"),
        (lambda content: content + bytes(512), "added to"),
        (lambda content: flipped(content, len(content) // 2), "does not match its checksum"),
        (lambda content: flipped(content, 1030), "does not match its checksum"),
        (lambda content: flipped(content, -1), "does not match its checksum"),
        (lambda content: flipped(content, 512), "format is unreadable"),
        (
            lambda content: content.replace(b'{"format": 1}', b'{"format": 2}', 1),
            "a newer Notebook",
        ),
        (lambda content: b"", "is not a backup"),
    ],
)
def test_a_damaged_backup_is_refused_before_anything_is_written(backup, tmp_path, damage, cause):
    (file := tmp_path / "damaged.tar").write_bytes(damage(backup.read_bytes()))
    untouched = tmp_path.stat().st_mtime_ns
    message = refusal(file, tmp_path / "new/copy")
    assert cause in message and str(file) in message
    assert tmp_path.stat().st_mtime_ns == untouched and list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    "entries",
    [
        {"project/../../../out/a": None},
        {"{tmp}/out/a": None},
        {"other/a": None},
        {"project/link": "{tmp}/out", "project/link/a": None},
        {"project/link/a": None, "project/link": "{tmp}/out"},
        {"project/.nbp": "{tmp}/out"},
        {"project/.nbp/dagster": "{tmp}/out"},
        {"instance/history": "{tmp}/out"},
    ],
)
def test_no_entry_is_written_outside_the_folder(tmp_path, entries):
    (tmp_path / "out").mkdir()
    with (file := tmp_path / "made.tar").open("wb") as stream, new_digest() as digest:
        archive = ArchiveWriter(stream, digest)
        for name, target in entries.items():
            if target:
                archive.add_link(name, target.format(tmp=tmp_path))
            else:
                archive.add_bytes(name.format(tmp=tmp_path), b"text")
        archive.finish(Manifest(taken=datetime.now(UTC), root="/old", database="sqlite", runs=0))
    message = refusal(file, tmp_path / "copy")
    assert "has no place in a project" in message or "File exists" in message
    assert sorted(one.name for one in tmp_path.rglob("*")) == ["made.tar", "out"]


def test_a_target_that_is_in_use_or_does_not_fit_is_refused(backup, sandbox, tmp_path):
    new = tmp_path / "new"
    assert f"{sandbox.root} is not an empty folder" in refusal(backup, sandbox.root)
    assert "is not an empty folder" in refusal(backup, backup)
    assert "is not an empty folder" in refusal(backup, new, dagster_home=sandbox.root)
    assert "overlap" in refusal(backup, new, dagster_home=new / "home")
    assert "Leave out --postgres-url" in refusal(backup, new, postgres_url="postgresql://a/b")
    assert "does not exist" in refusal(tmp_path / "none.tar", new)
    assert not new.exists()


def test_only_an_earlier_backup_is_replaced_and_none_is_taken_into_the_next(sandbox):
    backups = Platform(sandbox.root).backups
    for name in ("first.tar", "second.tar", "second.tar"):
        file = backups.create(name).file
    with tarfile.open(file) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".tar")]
    for name, cause in {
        sandbox.write("notes.txt", "mine"): "exists and is not a backup",
        "workflows": "exists and is not a backup",
        "none/b.tar": "does not exist",
        ".nbp/b.tar": "own state",
    }.items():
        with pytest.raises(NbpError, match=cause):
            backups.create(name)
    with (
        locked(sandbox.root / ".nbp/cache/backup/lock"),
        pytest.raises(NbpError, match="Another backup"),
    ):
        backups.create("third.tar")


def test_a_write_that_fails_leaves_the_earlier_backup_and_no_part_of_a_restore(
    backup, module_sandbox, tmp_path
):
    before = stamps(backup.parent)
    with files_limited_to(2_000_000):
        with pytest.raises(NbpError, match="both disks have room"):
            Platform(module_sandbox.root).backups.create(backup)
        assert "Nothing was restored" in refusal(backup, tmp_path / "new/copy")
        assert "Nothing was restored" in refusal(backup, tmp_path)
    assert stamps(backup.parent) == before and not list(tmp_path.iterdir())


def test_memory_does_not_grow_with_a_file(backup, sandbox):
    os.truncate(sandbox.write("large.bin", ""), 100_000_000)
    tracemalloc.start()
    try:
        copy, _ = copy_of(sandbox)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (copy.root / "large.bin").stat().st_size == 100_000_000 and peak < 25_000_000


def test_a_database_in_use_is_copied_with_just_its_commits(sandbox):
    with closing(sqlite3.connect(sandbox.root / "own.data", isolation_level=None)) as live:
        live.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE t (n); INSERT INTO t VALUES (1); "
            "BEGIN; INSERT INTO t VALUES (2)"
        )
        copy, _ = copy_of(sandbox)
    assert [one.name for one in copy.root.glob("own.*")] == ["own.data"]
    with closing(sqlite3.connect(copy.root / "own.data")) as database:
        assert database.execute("SELECT n FROM t").fetchall() == [(1,)]


def test_a_damaged_database_is_taken_as_it_is_and_named(sandbox):
    file = sandbox.write("broken.db", "SQLite format 3\0" + "x" * 200)
    copy, restored = copy_of(sandbox)
    assert (copy.root / "broken.db").read_bytes() == file.read_bytes()
    assert f"SQLite could not copy {file}" in restored.warnings[0]
