import pytest

from notebook_platform.base.atomic import draft_folder, draft_of, write_file


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    write_file(tmp_path / "a", "old")
    with pytest.raises(KeyError), draft_of(tmp_path / "a") as draft:
        draft.write_text("half")
        raise KeyError
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "old"}


def test_an_exclusive_write_replaces_nothing(tmp_path):
    write_file(tmp_path / "a", b"first", exclusive=True, durable=True, mode=0o640)
    with pytest.raises(FileExistsError):
        write_file(tmp_path / "a", b"second", exclusive=True)
    [file] = tmp_path.iterdir()
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"first", 0o640)


def test_a_folder_gives_way_to_a_rivals_that_was_whole_first(tmp_path):
    with draft_folder(tmp_path / "a") as slow:
        (slow / "slow").touch()
        with draft_folder(tmp_path / "a") as quick:
            (quick / "quick").touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "quick"]
