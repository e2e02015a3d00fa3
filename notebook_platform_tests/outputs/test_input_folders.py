import os

import pytest

from notebook_platform.outputs.input_folders import lasting_folder, private_folder
from notebook_platform_tests.outputs.publishers import files_in, publish, table


@pytest.fixture
def view(catalog):
    """Its files can be written, as they always can by root."""
    publish(catalog, {"a.txt": "old", "deep/b.txt": "old"})
    folder = table(catalog).folder
    for name in files_in(folder):
        (folder / name).chmod(0o644)
    return folder


def test_what_a_task_does_to_its_input_reaches_nobody_else(catalog, view):
    with private_folder(view) as mine, private_folder(view) as theirs:
        (mine / "a.txt").write_text("new")
        (mine / "deep" / "b.txt").unlink()
        for folder in (theirs, table(catalog).folder):
            assert [(folder / name).read_text() for name in files_in(folder)] == ["old", "old"]
    assert list(view.parent.iterdir()) == [view]


def test_files_that_cannot_be_written_are_not_copied(view, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with private_folder(view) as folder:
        assert (folder / "a.txt").samefile(view / "a.txt")
    assert lasting_folder(view) == view


def test_a_lasting_copy_is_reused_until_it_is_changed(view):
    file = lasting_folder(view) / "a.txt"
    made = file.stat().st_ctime_ns
    assert (lasting_folder(view) / "a.txt").stat().st_ctime_ns == made
    file.write_text("new")
    os.utime(file, ns=(0, file.stat().st_mtime_ns + 1))
    assert (lasting_folder(view) / "a.txt").read_text() == "old"
