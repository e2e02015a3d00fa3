"""Backs a sandbox up and restores it."""

import uuid

import dagster as dg

from notebook_platform.service import Platform
from notebook_platform_tests.projects import Sandbox


def add_run(instance, status=dg.DagsterRunStatus.STARTED, **facts):
    return instance.add_run(dg.DagsterRun("job", str(uuid.uuid4()), status=status, **facts))


def copy_of(sandbox, name="copy", **options):
    """Gives the restored sandbox, and what the restore said."""
    backup = Platform(sandbox.root).backups.create(sandbox.root.with_name(f"{name}.tar"))
    restored = Platform.restore(backup.file, sandbox.root.with_name(name), **options)
    return Sandbox(restored.folder), restored


def stamps(folder):
    """Gives what changes if any file in a folder is made, written or deleted."""
    files = (one for one in folder.rglob("*") if one.is_file() and "__pycache__" not in one.parts)
    return {
        str(one.relative_to(folder)): (one.stat().st_size, one.stat().st_mtime_ns) for one in files
    }
