import os
import shutil
import sys

import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.outputs import input_folders
from notebook_platform.outputs.input_folders import lasting_folder, private_folder
from notebook_platform_tests.outputs.publishers import files_in, publish, table

OLD = {"a.txt": "old", "deep/b.txt": "old"}
with_leases = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has file leases")


def writable_view(catalog, files, mode="append"):
    """Its files can be written, as they always can by root."""
    publish(catalog, files, mode)
    folder = table(catalog).folder
    for name in files_in(folder):
        (folder / name).chmod(0o644)
    return folder


def contents(folder):
    return {name: (folder / name).read_text() for name in files_in(folder)}


@pytest.fixture
def view(catalog):
    return writable_view(catalog, OLD)


@pytest.fixture
def copied(monkeypatch):
    """The name of each file that is copied."""
    names, copy_file = [], input_folders.copy_file

    def note(source, target):
        names.append(source.name)
        copy_file(source, target)

    monkeypatch.setattr(input_folders, "copy_file", note)
    return names


def test_what_a_task_does_to_its_input_reaches_nobody_else(catalog, view):
    with private_folder(view) as mine, private_folder(view) as theirs:
        (mine / "a.txt").write_text("new")
        (mine / "deep" / "b.txt").unlink()
        assert contents(theirs) == contents(table(catalog).folder) == OLD
    assert not mine.exists()
    assert not theirs.exists()


def test_files_that_cannot_be_written_are_not_copied(view, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with private_folder(view) as folder:
        assert (folder / "a.txt").samefile(view / "a.txt")
    assert lasting_folder(view) == view
    assert list(view.parent.iterdir()) == [view]


@with_leases
def test_files_that_will_be_guarded_are_not_copied(view):
    with private_folder(view, is_guarded=True) as folder:
        assert all((folder / name).samefile(view / name) for name in OLD)
    assert list(view.parent.iterdir()) == [view]


@with_leases
def test_a_file_that_gives_no_lease_is_copied(view, copied):
    with (view / "a.txt").open("a"), private_folder(view, is_guarded=True) as folder:
        assert not (folder / "a.txt").samefile(view / "a.txt")
    assert copied == ["a.txt"]


@with_leases
def test_files_on_another_volume_are_linked_there(view, tmp_path):
    stored = tmp_path / "stored.txt"
    (view / "a.txt").rename(stored)
    (view / "a.txt").symlink_to(stored)
    with private_folder(view, is_guarded=True, in_storage=tmp_path / "beside") as folder:
        assert folder == tmp_path / "beside"
        assert (folder / "a.txt").lstat().st_ino == stored.stat().st_ino
    assert not folder.exists()


@with_leases
def test_a_links_mode_is_put_back(view):
    with private_folder(view, is_guarded=True) as folder:
        (folder / "a.txt").chmod(0o600)
        (folder / "deep" / "b.txt").chmod(0o777)
    assert [(view / name).stat().st_mode & 0o777 for name in OLD] == [0o644, 0o755]


@with_leases
def test_a_links_time_is_put_back(view):
    before = (view / "a.txt").stat().st_mtime_ns
    with private_folder(view, is_guarded=True) as folder:
        os.utime(folder / "a.txt", (1, 1))
    assert (view / "a.txt").stat().st_mtime_ns == before


def test_the_next_task_copies_only_the_new_files(catalog, view, copied):
    with private_folder(view):
        assert sorted(copied) == ["a.txt", "b.txt"]
    later = writable_view(catalog, {"c.txt": "new"})
    for _ in range(2):
        with private_folder(later) as folder:
            assert contents(folder) == OLD | {"c.txt": "new"}
    assert copied[2:] == ["c.txt"]
    assert len(list(view.parent.iterdir())) == 3


def rewrite_with_the_same_time(file):
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text("new")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def swap_for_a_link(file):
    file.unlink()
    file.symlink_to(file.with_name("deep") / "b.txt")


@pytest.mark.parametrize(
    "change",
    [
        rewrite_with_the_same_time,
        swap_for_a_link,
        lambda file: os.truncate(file, 1),
        lambda file: file.rename(file.with_name("other.txt")),
        lambda file: shutil.rmtree(file.parent),
    ],
)
def test_the_next_task_gets_no_copy_that_was_changed(view, change):
    with private_folder(view) as folder:
        change(folder / "a.txt")
    with private_folder(view) as folder:
        assert contents(folder) == OLD


def test_a_copy_never_stands_for_another_versions_file(catalog, view):
    with private_folder(view):
        lasting_folder(view)
    later = writable_view(catalog, {"a.txt": "new"}, "replace")
    os.utime(later / "a.txt", ns=(0, (view / "a.txt").stat().st_mtime_ns))
    with private_folder(later) as folder:
        assert contents(folder) == contents(lasting_folder(later)) == {"a.txt": "new"}


def test_a_view_that_is_gone_is_no_empty_input(view):
    shutil.rmtree(view)
    with pytest.raises(TaskError, match=view.name), private_folder(view):
        pass


def test_a_lasting_copy_is_reused_until_it_is_changed(view):
    file = lasting_folder(view) / "a.txt"
    made = file.stat().st_ctime_ns
    assert (lasting_folder(view) / "a.txt").stat().st_ctime_ns == made
    file.write_text("new")
    os.utime(file, ns=(0, file.stat().st_mtime_ns + 1))
    assert (lasting_folder(view) / "a.txt").read_text() == "old"


def test_a_later_versions_lasting_copy_shares_the_unchanged_files(catalog, view, copied):
    (lasting_folder(view) / "a.txt").write_text("changed")
    folder = lasting_folder(writable_view(catalog, {"c.txt": "new"}))
    assert contents(folder) == OLD | {"c.txt": "new"}
    assert sorted(copied[2:]) == ["a.txt", "c.txt"]
