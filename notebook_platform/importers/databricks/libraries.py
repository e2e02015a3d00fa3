"""Translates a task's libraries and serverless environment to requirements."""

import re
from pathlib import Path

from notebook_platform.importers.databricks.export import PROJECT_ROOT
from notebook_platform.importers.databricks.fields import Fields, Text
from notebook_platform.importers.databricks.translation import Translation
from notebook_platform.importers.report import Kind

_REPLACES_SPARK = re.compile(r"(?i)databricks[-_.]connect(?![\w-])")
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
    name = task.text("environment_key")
    for environment in translation.settings.sections("environments") if name else ():
        if environment.text("environment_key") == name:
            spec = environment.section("spec")
            spec.skip("client", "environment_version")
            for dependency in spec.texts("dependencies"):
                lines += _requirement(translation, dependency)
    return list(dict.fromkeys(lines))


def _requirement(translation: Translation, line: str) -> list[str]:
    if _REPLACES_SPARK.match(line):
        translation.note(Kind.LEFT_OUT, f"{line}, which would replace the local Spark.")
        return []
    if (flag := _FLAG.fullmatch(line.strip())) and "://" not in line:
        path = Text.of(flag[2], getattr(line, "folder", translation.job.folder))
        return _local_requirement(translation, path, "-r " if "r" in flag[1] else "")
    if _LOCAL.match(line):
        return _local_requirement(translation, line)
    return [line.strip()] if line.strip() else []


def _local_requirement(translation: Translation, written: str, flag: str = "") -> list[str]:
    locator = translation.context.locator
    places = locator.places(written, translation.job.folder)
    found = next((place for place in places if place.exists()), None)
    if found is None and written.endswith(".whl"):
        if found := _source_of_wheel(translation, written, places):
            text = f"The wheel {written} is built from the package in {locator.label(found)}/."
            translation.note(Kind.CHANGED, text)
        elif len(wheels := list(places[0].parent.glob(places[0].name))) == 1:
            found = wheels[0]
    if found is None:
        text = f"The library {written} is not in the project. Add it to the task's requirements."
        translation.note(Kind.TO_DO, text)
        return []
    path = "./" + locator.label(found).removesuffix(".")
    return [f'{flag}"{path}"' if flag and " " in path else flag + path]


def _source_of_wheel(translation: Translation, written: str, places: list[Path]) -> Path | None:
    """Returns the package folder of a wheel that the bundle would build when it deploys."""
    folders = [place.parent.parent for place in places if place.parent.name == "dist"]
    built = translation.context.packages.get(translation.job.folder, [])
    if "/artifacts/" in written and len(built) <= 1:
        folders += built or [translation.job.folder]
    markers = ("pyproject.toml", "setup.py")
    return next((one for one in folders if any((one / name).is_file() for name in markers)), None)
