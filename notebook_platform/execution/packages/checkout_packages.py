"""Has a Git source import its own copy of a package that the environment holds as editable."""

from dataclasses import replace
from pathlib import Path

from notebook_platform.execution.packages.overlay_venv import Virtualenv
from notebook_platform.execution.packages.own_packages import OwnPackages
from notebook_platform.sources.source import enclosing_checkout

_BEFORE_PACKAGES = (
    "import sys; sys.path.insert(next((at for at, entry in enumerate(sys.path) "
    "if entry.endswith('-packages')), len(sys.path)), {!a})\n"
)


def with_checkouts_own(venv: Virtualenv, checkout: Path, root: Path) -> Virtualenv:
    """Returns the environment, with the checkout's folders ahead of their like in a working tree.

    A task at a tag would otherwise import today's `src/`, uncommitted edits included.
    """
    theirs = (_counterpart(one, checkout, root) for one in venv.sources)
    if not (folders := tuple(dict.fromkeys(filter(None, theirs)))):
        return venv
    own = venv.own_packages or OwnPackages((), ())
    lines = "".join(_BEFORE_PACKAGES.format(str(folder)) for folder in reversed(folders))
    files = (*own.files, ("nbp-checkout.pth", lines))
    return replace(venv, own_packages=OwnPackages(files, (*folders, *own.folders)))


def _counterpart(folder: Path, checkout: Path, root: Path) -> Path | None:
    top = enclosing_checkout(folder / "_") or root
    if folder.is_relative_to(checkout) or not folder.is_relative_to(top):
        return None
    like = checkout / folder.relative_to(top)
    return like if any((like / one.name).exists() for one in folder.glob("[!.]*")) else None
