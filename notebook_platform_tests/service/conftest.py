import pytest

from notebook_platform.service import Platform


@pytest.fixture
def platform(sandbox, tmp_path, monkeypatch, capfd):
    """Gives the API of a project that is not the working folder, and checks that it stays silent."""
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    yield Platform(sandbox.root)
    assert tuple(capfd.readouterr()) == ("", "")
    assert not list(elsewhere.iterdir())
