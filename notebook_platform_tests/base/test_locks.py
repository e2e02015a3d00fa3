import fcntl
from functools import partial

import pytest

from notebook_platform.base.locks import locked
from notebook_platform.execution.packages import cached_folder


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("lock", [locked, partial(cached_folder.held, running=None)])
def test_locks_obey_the_rules_of_nfs(tmp_path, monkeypatch, lock, shared):
    # NFS turns flock into a byte-range lock, which checks how the file was opened.
    monkeypatch.setattr(fcntl, "flock", fcntl.lockf)
    with lock(tmp_path / "new" / "lock", shared=shared):
        assert (tmp_path / "new" / "lock").exists()
