"""Translates a task's libraries and serverless environment to requirements."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from notebook_platform.base.text import UnreadableText, read_text
from notebook_platform.importers.databricks.bundle import section
from notebook_platform.importers.databricks.export import PROJECT_ROOT
from notebook_platform.importers.databricks.fields import Fields, Text
from notebook_platform.importers.databricks.packages import comparable, provider_among, provides
from notebook_platform.importers.databricks.translation import Translation
from notebook_platform.importers.report import Kind
from notebook_platform.sources.package_files import package_file

_REPLACES_SPARK = re.compile(r"(?i)\s*(databricks[-_.]connect|pyspark|delta[-_.]spark)(?![\w.-])")
_FLAG = re.compile(r"(-r|--requirement|-e|--editable)[ =]\s*(.+)")
_LOCAL = re.compile(rf"[./]|{re.escape(PROJECT_ROOT)}|(dbfs|s3|abfss|gs):|[^:@]*\.whl$")


def requirements(translation: Translation, task: Fields) -> list[str]:
    lines = []
    for library in task.sections("libraries"):
        if pypi := library.section("pypi"):
            if index := pypi.text("repo"):
                lines.append(f"--extra-index-url {index}")
            lines += _requirement(translation, pypi.required("package"))
        if wheel := library.text("whl"):
            lines += _local_requirement(translation, wheel)
        if file := library.text("requirements"):
            lines += _local_requirement(translation, file, "-r ")
    spec = Fields({})
    if name := task.text("environment_key"):
        with translation.optional_part("The environment"):
            spec = translation.settings.entry("environments", "environment_key", name)
    lines += _environment(translation, spec.section("spec"))
    return list(dict.fromkeys(lines))


def take_package(translation: Translation, lines: list[str], name: str) -> str:
    """Returns what a wheel task installs for its package, and removes that from its lines."""
    root, local = translation.context.project.root, [one for one in lines if one.startswith("./")]
    if line := provider_among(root, lines, name):
        lines.remove(line)
        return line
    # A cluster may have had it installed already.
    if folder := next((one for one in _built(translation) if provides(one, name)), None):
        line = _as_requirement(translation, folder)
        translation.note(Kind.CHANGED, f"The package {name} is built from {line}.")
        return line
    if local:
        lines.remove(local[0])
        return local[0]
    # The bare name would install whatever the public index has under it.
    path = f"./dist/{comparable(name)}.whl"
    text = f"No library of the task holds {name}. Put its wheel or its folder in place of {path}."
    translation.note(Kind.TO_DO, text)
    return path


def _built(translation: Translation) -> list[Path]:
    """Returns the source folders of the bundle's artifacts, or else the bundle's own."""
    folders = translation.context.packages.get(translation.job.folder) or [translation.job.folder]
    return [Path(os.path.normpath(one)) for one in dict.fromkeys(folders) if package_file(one)]


def _as_requirement(translation: Translation, path: Path) -> str:
    return "./" + translation.context.locator.label(path).removesuffix(".")


def _environment(translation: Translation, spec: Fields) -> list[str]:
    # Of a version's packages, those that the code imports are added later.
    spec.skip("client", "environment_version")
    lines = [line for one in spec.texts("dependencies") for line in _requirement(translation, one)]
    if project := spec.text("project_environment"):
        folder = Text.of(project.rpartition("/")[0] or ".", _folder_of(translation, project))
        lines += _local_requirement(translation, folder)
    return lines


def declared_lines(root: Path, lines: Iterable[str]) -> Iterator[str]:
    """Yields requirements, and those of the project's files and packages that they name."""
    for line in lines:
        yield line
        path = root / line.removeprefix("-r").strip(' "')
        yield from _lines_of(path) if line.startswith("-r") else _dependencies_of(path)


def _lines_of(file: Path) -> list[str]:
    with suppress(UnreadableText, ValueError):
        return re.sub(r"(?m)(^|\s)#.*|\\\n|--hash=\S+", "", read_text(file)).splitlines()
    return []


def _dependencies_of(package: Path) -> list[str]:
    with suppress(UnreadableText, ValueError, RecursionError):
        data = tomllib.loads(read_text(package / "pyproject.toml"))
        listed = section(data, "project").get("dependencies")
        poetry = section(section(section(data, "tool"), "poetry"), "dependencies")
        # Poetry's ranges are not pip's, and only whether there is one matters here.
        named = [name if wanted == "*" else f"{name} ({wanted})" for name, wanted in poetry.items()]
        return [*map(str, listed if isinstance(listed, list) else ()), *named]
    return []


def _folder_of(translation: Translation, text: str) -> Path:
    return getattr(text, "folder", translation.job.folder)


def _requirement(translation: Translation, line: str) -> list[str]:
    if _REPLACES_SPARK.match(line):
        translation.note(Kind.LEFT_OUT, f"{line}, which would replace the local Spark.")
        return []
    if (flag := _FLAG.fullmatch(line.strip())) and "://" not in line:
        path = Text.of(flag[2], _folder_of(translation, line))
        return _local_requirement(translation, path, "-r " if "r" in flag[1] else "")
    if _LOCAL.match(line):
        return _local_requirement(translation, line)
    return [line.strip()] if line.strip() else []


def _local_requirement(translation: Translation, written: str, flag: str = "") -> list[str]:
    locator = translation.context.locator
    places = locator.places(written, translation.job.folder)
    found = next((place for place in places if place.exists()), None)
    if found is None and written.endswith((".whl", "*whl")):
        if found := _source_of_wheel(translation, written, places):
            text = f"The wheel {written} is built from the package in {locator.label(found)}/."
            translation.note(Kind.CHANGED, text)
        elif len(wheels := list(places[0].parent.glob(places[0].name))) == 1:
            found = wheels[0]
    if found is None:
        text = f"The library {written} is not in the project. Add it to the task's requirements."
        translation.note(Kind.TO_DO, text)
        return []
    if flag and (listed := _lines_if_spark_is_among(found)):
        text = f"{locator.label(found)} is copied into the requirements, since it names a Spark."
        translation.note(Kind.CHANGED, text)
        return [line for one in listed for line in _requirement(translation, one)]
    for line in filter(_REPLACES_SPARK.match, _dependencies_of(found)):
        if line.strip().lower() != "pyspark":
            text = f"The package in {locator.label(found)}/ needs {line}, which may replace Spark."
            translation.note(Kind.TO_DO, f"{text} Make it an optional dependency.")
    path = _as_requirement(translation, found)
    return [f'{flag}"{path}"' if flag and " " in path else flag + path]


def _lines_if_spark_is_among(file: Path) -> list[Text]:
    # A file that includes itself would never end.
    lines = [line for line in _lines_of(file) if not line.strip().endswith(file.name)]
    has_spark = any(map(_REPLACES_SPARK.match, lines))
    return [Text.of(line, file.parent) for line in lines] if has_spark else []


def _source_of_wheel(translation: Translation, written: str, places: list[Path]) -> Path | None:
    """Returns the package folder of a wheel that the bundle would build when it deploys."""
    folders = [place.parent.parent for place in places if place.parent.name == "dist"]
    built, name = _built(translation), re.split(r"[-*]", places[0].name.removesuffix(".whl"))[0]
    folders += (folder for folder in built if name and provides(folder, name))
    if len(built) == 1 and ("/artifacts/" in written or not name):
        folders += built
    return next((one for one in folders if one.is_dir() and package_file(one)), None)
