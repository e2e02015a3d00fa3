"""`nbp init`."""

import shlex
from pathlib import Path

import click

from notebook_platform.base.errors import NbpError
from notebook_platform.cli.shared import given_project_folder, json_option, print_json

_TEMPLATE = Path(__file__).parent.parent / "templates" / "project"
# An existing repository or Dagster project keeps its own.
_OPTIONAL = (".gitignore", "dagster.yaml", "workspace.yaml")


@click.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), required=False)
@json_option
def init_command(folder: Path | None, as_json: bool) -> None:
    """Write a small working project. No existing file is changed."""
    root = (given_project_folder() or Path()) / (folder or Path())
    files = {
        str(file.relative_to(_TEMPLATE)): file.read_bytes()
        for file in sorted(_TEMPLATE.rglob("*"))
        if file.suffix in (".yaml", ".ipynb")
    }
    files[".gitignore"] = b".nbp/\n.ipynb_checkpoints/\n.tmp_dagster_home*/\n"
    for name in [name for name in files if (root / name).exists()]:
        if name not in _OPTIONAL:
            raise NbpError(f"{root / name} exists already. Give `nbp init` a new folder.")
        del files[name]
    try:
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
    except OSError as error:
        raise NbpError(f"Cannot write {error.filename}: {error.strerror}.") from None
    if as_json:
        print_json({"project": root.resolve(), "files": list(files)})
        return
    click.echo("\n".join(f"Wrote {root / name}" for name in files))
    enter = "" if root.resolve() == Path.cwd().resolve() else f"cd {shlex.quote(str(root))} && "
    click.echo(f"\nRun it:  {enter}nbp run hello")
