import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.registry.loader import workflow_file
from notebook_platform.registry.models.sources import Account
from notebook_platform.sources.permissions import RunAs
from notebook_platform.sources.source import Source


def may_run(sandbox, paths, file, connection=None):
    sandbox.write("platform.yaml", "git: {analytics: {url: a}, other: {url: b}}")
    root = sandbox.root / "checkout" if connection else sandbox.root
    try:
        account = RunAs("etl", Account(paths=paths))
        account.check_path(sandbox.project, Source(root, root / file), connection)
    except TaskError as error:
        assert error.code == "PermissionDenied"
        return False
    return True


@pytest.mark.parametrize(
    ("allowed", "file", "connection", "expected"),
    [
        ("etl", "etl/deep/a.ipynb", None, True),
        ("/Workspace/etl/", "etl/a.ipynb", None, True),
        ("etl", "etl_private/a.ipynb", None, False),
        ("etl", "etl/../hr/a.ipynb", None, False),
        ("etl/a", "etl/a.ipynb", None, True),
        ("etl/daily_*.ipynb", "etl/daily_a.ipynb", None, True),
        ("etl/*.ipynb", "etl/deep/a.ipynb", None, False),
        ("**/public", "a/b/public/c.ipynb", None, True),
        ("etl/**", "etl/deep/a.ipynb", None, True),
        ("[old]", "[old]/a.ipynb", None, True),
        (".", "../a.ipynb", None, False),
        (".", "etl/a.ipynb", "analytics", False),
        ("analytics:etl", "etl/a.ipynb", "analytics", True),
        ("analytics:", "etl/a.ipynb", "analytics", True),
        ("analytics:etl", "etl/a.ipynb", "other", False),
        ("analytics:etl", "etl/a.ipynb", None, False),
    ],
)
def test_paths_cover_files_folders_and_patterns(sandbox, allowed, file, connection, expected):
    assert may_run(sandbox, [allowed], file, connection) is expected


def test_link_in_an_allowed_folder_opens_nothing(sandbox):
    secret = sandbox.notebook("hr/pay.ipynb", "1")
    (sandbox.root / "etl").mkdir()
    (sandbox.root / "etl/link.ipynb").symlink_to(secret)
    assert not may_run(sandbox, ["etl"], "etl/link.ipynb")


def test_limit_whose_items_are_commented_out_allows_nothing(sandbox):
    sandbox.write("platform.yaml", "accounts:\n  open:\n  shut:\n    secret_scopes:\n    # - a")
    accounts = sandbox.project.platform.accounts
    assert (accounts["open"].secret_scopes, accounts["shut"].secret_scopes) == (None, ())


def test_unknown_connection_and_account_say_how_to_add_them_and_git_paths_are_not_checked(sandbox):
    sandbox.write("platform.yaml", "git: {analytics: {url: nowhere}}")
    sandbox.workflow(
        "daily",
        """
        run_as: etl
        tasks:
          - {name: a, notebook: {git: analytcs, path: a.ipynb}}
          - {name: b, notebook: {git: analytics, path: ../missing.ipynb}}
          - {name: c, sql: {file: {git: other, path: a.sql}}}
        """,
    )
    found = workflow_file(sandbox.project, "daily").errors
    assert [(one.line, one.code) for one in found] == [
        (1, "unknown-account"),
        (3, "unknown-git-connection"),
        (5, "unknown-git-connection"),
    ]
    assert "git: {analytcs: {url:" in found[1].hint
    assert 'Did you mean "analytics"?' in found[1].hint
