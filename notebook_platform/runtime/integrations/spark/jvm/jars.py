"""Finds Delta's jars, and fetches those that the cache lacks."""

import hashlib
import os
import re
import time
import zipfile
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from notebook_platform.base.atomic import DRAFT, discard, draft_of
from notebook_platform.base.locks import locked
from notebook_platform.runtime.integrations.spark.errors import SparkError
from notebook_platform.runtime.integrations.spark.jvm import cache

_SETTING = "spark.delta_jars in platform.yaml"
_CONNECT_SECONDS, _READ_SECONDS, _REPORT_SECONDS = 5, 30, 2
Report = Callable[[str], None]


class Jar(NamedTuple):
    artifact: str
    version: str
    sha256: str

    @property
    def name(self) -> str:
        return f"{self.artifact}-{self.version}.jar"

    @property
    def in_repository(self) -> str:
        return f"io/delta/{self.artifact}/{self.version}/{self.name}"

    def is_at(self, file: Path) -> bool:
        try:
            return hashlib.sha256(file.read_bytes()).hexdigest() == self.sha256
        except OSError:
            return False


class _NotFetched(Exception):
    """A jar did not arrive. The message holds no address, and so no credentials."""


def needed() -> list[Jar]:
    """Returns the jars for this interpreter's PySpark and delta-spark."""
    from pyspark import __version__

    try:
        return fitting(__version__, metadata.version("delta-spark"))
    except metadata.PackageNotFoundError:
        return fitting(__version__, None)


def fitting(pyspark: str, delta: str | None) -> list[Jar]:
    """Returns the jars of a release of Delta, by default the newest, for a release of PySpark."""
    listing = Path(__file__).with_name("jars.sha256").read_text()
    known = [
        Jar(artifact, version, sha256)
        for sha256, artifact, version in re.findall(r"(\w+)  (.+)-(.+)\.jar", listing)
    ]
    spark = ".".join(pyspark.split(".")[:2])
    # Delta 4.0 is built for Spark 4.0 alone, and has no Spark version in its name.
    names = {f"delta-spark_{spark}_2.13", *(["delta-spark_2.13"] if spark == "4.0" else [])}
    builds = {jar.version: jar for jar in known if jar.artifact in names}
    build = builds.get(delta or next(reversed(builds), ""))
    if build is None:
        choice = f"one of delta-spark {', '.join(builds)}" if builds else "a supported PySpark"
        raise SparkError(
            f"Notebook Platform knows no jars of {f'delta-spark {delta}' if delta else 'Delta'} "
            f"for PySpark {pyspark}. Use {choice}, in the task's requirements too, or name your "
            "own Delta jars in spark.jars or spark.jars.packages, under spark.conf in "
            "platform.yaml."
        )
    common = (jar for jar in known if not jar.artifact.startswith("delta-spark"))
    return [build, *(jar for jar in common if jar.version == build.version)]


def provide(
    jars: Sequence[Jar], source: str | None, spark_home: Path, report: Report
) -> list[Path]:
    """Returns the jars' checked files. `source` is a folder that has them, or a mirror's URL."""
    if source and "://" not in source:
        return [_in_folder(jar, Path(source), jars, spark_home) for jar in jars]
    return [_cached(jar) or _fetch(jar, source, jars, spark_home, report) for jar in jars]


def _in_folder(jar: Jar, folder: Path, jars: Sequence[Jar], spark_home: Path) -> Path:
    files = [file for file in (folder / jar.name, folder / jar.in_repository) if file.exists()]
    if files and jar.is_at(files[0]):
        return files[0]
    fault = f"{files[0]} has the wrong SHA-256" if files else f"{folder} has no {jar.name}"
    raise SparkError(
        f"{fault}. Correct {_SETTING}, or put these files in that folder:"
        + _addresses(jars, _default_repository(spark_home))
    )


def _cached(jar: Jar) -> Path | None:
    return next(filter(jar.is_at, (one / "jars" / jar.name for one in cache.folders())), None)


def _fetch(
    jar: Jar, mirror: str | None, jars: Sequence[Jar], spark_home: Path, report: Report
) -> Path:
    repository = mirror or _default_repository(spark_home)
    root = cache.writable()
    folder = (root or cache.folders()[0]) / "jars"
    try:
        if root is None:
            raise _NotFetched(f"{folder.parent} is not writable ({cache.VARIABLE} names another)")
        with locked(folder / ".lock"):
            if not jar.is_at(folder / jar.name):
                for left_by_a_kill in folder.glob(f"{DRAFT}*"):
                    discard(left_by_a_kill)
                _download(jar, repository, folder / jar.name, report)
    except (_NotFetched, OSError) as error:
        missing = [one for one in jars if not _cached(one)]
        raise SparkError(
            f"Spark needs Delta's jars, and {jar.name} could not be fetched: {error}. Name a Maven "
            f"mirror or a folder that has them as {_SETTING}, or put these files in {folder}:"
            + _addresses(missing, repository)
        ) from None
    return folder / jar.name


def _download(jar: Jar, repository: str, file: Path, report: Report) -> None:
    import requests

    again = " again, since the cached file is damaged" if file.exists() else ""
    report(f"Fetching {jar.name} from {_shown(repository)}{again}")
    address = f"{repository.rstrip('/')}/{jar.in_repository}"
    try:
        with (
            requests.get(address, stream=True, timeout=(_CONNECT_SECONDS, _READ_SECONDS)) as reply,
            draft_of(file) as draft,
        ):
            if not reply.ok:
                raise _NotFetched(f"the server answered {reply.status_code}")
            length, reported = reply.headers.get("Content-Length", ""), time.monotonic()
            whole = f" of {int(length) / 1e6:.1f}" if length.isdecimal() else ""
            with draft.open("wb") as content:
                for piece in reply.iter_content(2**16):
                    content.write(piece)
                    if time.monotonic() > reported + _REPORT_SECONDS:
                        report(f"  {content.tell() / 1e6:.1f}{whole} MB")
                        reported = time.monotonic()
            if not jar.is_at(draft):
                raise _NotFetched("what the server sent has the wrong SHA-256")
    except (requests.RequestException, ValueError) as error:
        raise _NotFetched(f"the connection failed ({type(error).__name__})") from None
    report(f"  {file.stat().st_size / 1e6:.1f} MB, checked and kept in {file.parent}")


def _default_repository(spark_home: Path) -> str:
    """Returns the repository that Spark itself takes `spark.jars.packages` from."""
    if named := os.environ.get("DEFAULT_ARTIFACT_REPOSITORY"):
        return named
    with zipfile.ZipFile(next(spark_home.glob("jars/spark-common-utils_*.jar"))) as jar:
        constants = jar.read("org/apache/spark/util/MavenUtils$.class")
    return str(re.findall(rb"https://[\w.-]+/maven2/", constants)[0], "ascii")


def _shown(repository: str) -> str:
    """Returns an address without its credentials, even if they hold characters such as `/`."""
    return re.sub(r"(?<=://).*@", "", repository, flags=re.S).partition("?")[0].rstrip("/")


def _addresses(jars: Sequence[Jar], repository: str) -> str:
    return "".join(f"\n  {_shown(repository)}/{jar.in_repository}" for jar in jars)
