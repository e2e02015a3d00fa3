"""Stands in for the mounts in a process that has no namespace of its own.

Python's file functions and pyarrow get the storage's real paths. A program whose command names a
mount gets a namespace, or is refused.
"""

import errno
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from notebook_platform.base.atomic import write_file
from notebook_platform.runtime.dbutils.storage import MOUNTS, Storage
from notebook_platform.runtime.integrations.patches import (
    Patch,
    after_import,
    apply_to_python,
    share_file_functions,
)
from notebook_platform.runtime.mounts.mentions import mounted_paths
from notebook_platform.runtime.session import Session

_STARTS = (*(f"/{name}" for name in MOUNTS), "/Workspace", "//")
_ONE_PATH = (
    *("open", "stat", "lstat", "access", "listdir", "mkdir", "rmdir", "remove", "unlink", "chdir"),
    *("chmod", "chown", "utime", "truncate", "readlink", "statvfs", "mkfifo"),
    *(("listxattr", "getxattr", "setxattr") if sys.platform == "linux" else ("chflags",)),
)
_PATH_KEYWORDS = ("path", "file", "src", "dst")
_SCRIPT_CELL = re.compile(r"\s*%%(?:bash|sh|script|python3?)\b")
_SCRIPT_BYTES = 1 << 20


def install(session: Session, settings: None) -> Any:
    storage = session.storage
    with suppress(OSError):
        if Path("/dbfs").samefile(storage.files_root) and Path("/Volumes").is_mount():
            return None
    finisher = watch_for_strays(Path("/"), storage.files_root.parent)
    redirection = Redirection(storage)
    redirection.start()
    if session.shell:
        session.shell.events.register("pre_run_cell", redirection.note_cell)
    return finisher


def watch_for_strays(machine: Path, notes: Path) -> Callable[[bool], None]:
    """Returns what fails a task if a mount's folder has been made in the machine's own root."""

    def present() -> set[str]:
        return set(MOUNTS) & set(os.listdir(machine))  # noqa: PTH208

    # A retry would otherwise find the folder there, write to it again, and pass.
    own = {name for name in present() if not (notes / f".stray-{name}").exists()}

    def finish(succeeded: bool) -> None:
        # Root's programs and libraries can make them, from a path that nothing here has seen.
        for name in (made := present() - own):
            write_file(notes / f".stray-{name}", "")
        if succeeded and made:
            raise OSError(
                f"A program or a library of a task made {machine / min(made)} on this machine, and "
                "what it wrote there is not in the project's storage. Remove that folder. Write to "
                "a local file, and copy that with dbutils.fs.cp."
            )

    return finish


class Redirection:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._is_prepared = False
        self._script = ""

    def start(self) -> None:
        apply_to_python(
            Patch("io", ["open"], self._first),
            Patch("os", _ONE_PATH, self._first),
            Patch("os", ["rename", "replace", "link", "symlink"], self._both),
            Patch("os", ["scandir"], self._scan),
            Patch("os", ["system"], self._system),
            Patch("os", ["execv", "execve"], self._execute),
            Patch("subprocess:Popen", ["__init__"], self._start_program),
            # All of pyarrow's readers, writers and file systems pass their paths through this.
            Patch("pyarrow.util", ["_stringify_path"], self._first),
        )
        share_file_functions()
        after_import("pyarrow.util", _share_pyarrow_paths)

    def note_cell(self, cell: Any) -> None:
        """Keeps the text of a cell that a program will get as its input, not in its command."""
        self._script = cell.raw_cell if _SCRIPT_CELL.match(cell.raw_cell) else ""

    def real(self, path: Any) -> Any:
        """Returns the storage's file for a mounted path, and anything else as it is."""
        text = path
        if type(text) is not str:
            if not isinstance(path, (str, bytes, os.PathLike)):
                return path
            text = os.fsdecode(path)
        if not text.startswith(_STARTS):
            return path
        plain = Path(os.path.normpath("/" + text.lstrip("/")))
        if not self._storage.is_redirected(plain):
            return path
        if not self._is_prepared:
            _namespace().prepare(str(self._storage.ready_root()))
            self._is_prepared = True
        real = str(self._storage.file_of(self._storage.address(plain))) + "/" * text.endswith("/")
        return os.fsencode(real) if isinstance(path, bytes) else real

    def _first(self, original: Any, /, *arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        if arguments:
            return original(self.real(arguments[0]), *arguments[1:], **options)
        return self._both(original, **options)

    def _both(self, original: Any, /, *arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        named = {name: self.real(options[name]) for name in _PATH_KEYWORDS if name in options}
        return original(*map(self.real, arguments), **options | named)

    def _scan(self, original: Any, /, path: Any = None) -> Any:
        real = self.real(path)
        return original(path) if real is path else _Entries(original(real), os.fspath(path))

    def _start_program(
        self, original: Any, process: Any, /, *arguments: Any, **options: Any
    ) -> Any:
        __tracebackhide__ = True
        if "cwd" in options:
            options["cwd"] = self.real(options["cwd"])
        command = arguments[0] if arguments else options.get("args")
        if self._needs_mounts(command, options.get("env"), options.get("cwd")):
            options["preexec_fn"] = partial(self._enter, options.get("preexec_fn"))
        return original(process, *arguments, **options)

    def _system(self, original: Any, /, command: Any) -> int:
        __tracebackhide__ = True
        if not self._needs_mounts(command):
            return int(original(command))
        import subprocess

        code = subprocess.call(command, shell=True)
        return code << 8 if code >= 0 else -code

    def _execute(self, original: Any, /, *arguments: Any, **options: Any) -> Any:
        # Jupyter runs !command through a fork and this.
        if (
            arguments[1:]
            and os.access(arguments[0], os.X_OK)
            and self._needs_mounts(*arguments[1:])
        ):
            self._enter(None)
        return original(*arguments, **options)

    def _enter(self, then: Any) -> None:
        _namespace().enter(*self._storage.mounts)
        if then:
            then()

    def _needs_mounts(self, command: Any, env: Any = None, folder: Any = None) -> bool:
        """Returns whether a command names a mount. It raises if it cannot have them."""
        __tracebackhide__ = True
        text = f"{command_text(command, env or os.environ, folder)} {self._script}"
        named = map(Path, mounted_paths(text))
        if not (path := next(filter(self._storage.is_redirected, named), None)):
            return False
        if self._obstacle:
            raise OSError(
                errno.ENOTSUP,
                f"A shell command or another program cannot use {path} here: {self._obstacle}. "
                "Use Python or dbutils.fs, or give the program the real path, which is "
                f"{self.real(path)}",
            )
        return True

    @cached_property
    def _obstacle(self) -> str:
        if disks := self._storage.own_disks:
            return f"the mounts would hide {Path(*min(disks))}, from which the task runs"
        return str(_namespace().obstacle(str(self._storage.ready_root())))


def command_text(command: Any, env: Mapping[Any, Any], folder: Any = None) -> str:
    """Returns a command's words, with the shell scripts and the variables that it names."""
    given = command if isinstance(command, (list, tuple)) else [command]
    text = " ".join(os.fsdecode(one) for one in given if isinstance(one, (str, bytes, os.PathLike)))
    # Spark's own settings may hold such paths, and it reaches them as dbfs:/.
    if "spark-submit" in text and "pyspark-shell" in text:
        return ""
    for script in (word for word in re.split(r"""[\s"';&|]+""", text) if word.endswith(".sh")):
        with suppress(OSError, ValueError):
            if (path := Path(os.fsdecode(folder or "."), script)).is_file():
                with path.open(errors="replace") as file:
                    text += "\n" + re.sub(r"(?m)^[ \t]*#.*", "", file.read(_SCRIPT_BYTES))
    return " ".join([text, *(str(env.get(name, "")) for name in re.findall(r"\$\{?(\w+)", text))])


def _namespace() -> Any:
    from notebook_platform.runtime.mounts import namespace

    return namespace


def _share_pyarrow_paths(patched: Any) -> None:
    """Gives the patched function to the modules of pyarrow that have already taken the original."""
    for name, module in list(sys.modules.items()):
        if name.startswith("pyarrow.") and "_stringify_path" in getattr(module, "__dict__", ()):
            vars(module)["_stringify_path"] = patched._stringify_path


class _Entry:
    """An `os.DirEntry` whose path starts as its folder's was given."""

    def __init__(self, entry: "os.DirEntry[Any]", folder: Any) -> None:
        self._entry = entry
        self.path = os.path.join(folder, entry.name)  # noqa: PTH118

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> Any:
        return self.path


class _Entries(Iterator[_Entry]):
    def __init__(self, entries: Any, folder: Any) -> None:
        self._entries, self._folder = entries, folder
        self.close = entries.close

    def __next__(self) -> _Entry:
        return _Entry(next(self._entries), self._folder)

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
