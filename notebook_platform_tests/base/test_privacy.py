"""`.nbp` is closed to other users, unless the project belongs to a group."""

import os
import stat
import sys
from pathlib import Path
from subprocess import run
from tempfile import TemporaryDirectory

import pytest

from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.project import Project
from notebook_platform_tests.projects import require

OWNER, COLLEAGUE, STRANGER, TEAM = 61001, 61002, 61003, 61000
WRITE = "write_file(project.runs / str(os.getuid()), 'kept')"
READ = f"print((project.runs / '{OWNER}').read_text())"


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("project", "before", "after"),
    [
        (0o755, None, 0o700),
        (0o777, None, 0o700),
        (0o2775, None, 0o2770),
        (0o755, 0o755, 0o700),
        (0o755, 0o711, 0o700),
        (0o2755, 0o2755, 0o2700),
        (0o755, 0o775, 0o770),
        (0o2775, 0o2755, 0o2750),
        (0o755, 0o750, 0o750),
        (0o2775, 0o700, 0o700),
    ],
    ids=lambda mode: mode and oct(mode),
)
def test_the_mode_of_the_state_folder(tmp_path, project, before, after):
    tmp_path.chmod(project)
    if before:
        (tmp_path / ".nbp").mkdir()
        (tmp_path / ".nbp").chmod(before)
    assert mode_of(Project(tmp_path).cache.parent) == after


@pytest.mark.parametrize(("before", "after"), [(0o755, 0o700), (0o1777, 0o1777)])
def test_a_link_leads_to_the_folder_that_is_closed(tmp_path, caplog, before, after):
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk").chmod(before)
    (tmp_path / ".nbp").symlink_to("disk")
    assert mode_of(Project(tmp_path).state) == after
    assert ("Every user of this machine" in caplog.text) == (before == after)


@pytest.fixture
def root():
    require(os.geteuid() == 0, "Only root can act as other users")
    # pytest's own folders are closed to other users.
    with TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, OWNER, TEAM)
        Path(folder).chmod(0o755)
        yield Path(folder)


def as_user(user, root, code):
    """Runs code as a user, and returns all that it prints. Only the stranger is not in the team."""
    program = f"""
import os, pathlib
from notebook_platform.base.atomic import write_file
from notebook_platform.registry.project import Project
os.setgroups({[] if user == STRANGER else [TEAM]}); os.setgid({user}); os.setuid({user})
os.umask(0o002)
project = Project(pathlib.Path({str(root)!r}))
{code}"""
    ended = run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    return ended.stdout + ended.stderr


def test_another_user_is_told_that_the_folder_is_private(root):
    assert as_user(OWNER, root, WRITE) == ""
    assert f"is private to the user {OWNER}" in as_user(COLLEAGUE, root, READ)


def test_a_groups_project_is_open_to_the_group_alone(root):
    root.chmod(0o2775)
    assert as_user(OWNER, root, WRITE) == ""
    assert as_user(COLLEAGUE, root, f"{WRITE}\n{READ}") == "kept\n"
    assert "is private" in as_user(STRANGER, root, READ)


def test_a_volume_that_another_user_owns_is_used_as_it_is(root):
    (root / ".nbp").mkdir()
    (root / ".nbp").chmod(0o777)
    assert "Every user of this machine" in as_user(OWNER, root, WRITE)
    assert (root / ".nbp" / "runs" / str(OWNER)).read_text() == "kept"


def test_a_new_dagster_home_is_private(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "home"))
    with open_instance(sandbox.project):
        assert mode_of(tmp_path / "home") == 0o700
