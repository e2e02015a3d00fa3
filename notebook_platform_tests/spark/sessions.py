"""A Spark session in a process of its own, which many tests can share."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

from notebook_platform_tests.projects import REPOSITORY, require

# A JVM that lives for seconds spends most of them compiling, unless told not to.
QUICK_JAVA_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC "
    # The first option shrinks the code cache to 48 MB, and Spark keeps only 100 generated classes.
    "-XX:ReservedCodeCacheSize=256m -Dspark.sql.codegen.cache.maxEntries=2000"
)
QUICK_JVM = {"JAVA_TOOL_OPTIONS": QUICK_JAVA_OPTIONS, "SPARK_LOCAL_IP": "127.0.0.1"}
SMALL = "spark.master: 'local[2]', spark.sql.shuffle.partitions: 2"


def require_spark():
    require(importlib.util.find_spec("pyspark"), "pyspark is not installed")
    require(shutil.which("java"), "Java is not installed")


class Failure(Exception):
    """What the session's code raised."""


class SparkProcess:
    def __init__(self, root, env=None):
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(root)],
            cwd=REPOSITORY,
            env={**os.environ, **QUICK_JVM, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def send(self, code):
        print(json.dumps(dedent(code).strip()), file=self.process.stdin, flush=True)

    def receive(self):
        reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise Failure(reply["error"])
        return reply["value"]

    def run(self, code):
        """Runs a cell, and gives its last expression as JSON."""
        self.send(code)
        return self.receive()

    def sql(self, statement):
        return self.run(f"spark.sql({statement!r}).collect()")

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()


def _serve(root):
    import tempfile

    from IPython.core.interactiveshell import InteractiveShell

    from notebook_platform.outputs.environments import find_environment
    from notebook_platform.outputs.reader import Tables
    from notebook_platform.outputs.spark_host import interactive_handlers
    from notebook_platform.registry.project import Project
    from notebook_platform.runtime import session

    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.chdir(root)
    # A JVM that is killed leaves its scratch files behind.
    scratch = tempfile.mkdtemp(dir=root.parent)
    os.environ["JAVA_TOOL_OPTIONS"] += f" -Djava.io.tmpdir={scratch}"
    os.environ["IPYTHONDIR"] = scratch
    handlers = interactive_handlers(lambda: Tables(find_environment(Project(root), None)))
    shell = InteractiveShell.instance()
    opened = session.Session(
        shell, lambda name, *given: handlers[name](*given), root, root / "x", root / ".nbp/files"
    )
    session.activate(opened)
    opened.load_extension("notebook_platform.runtime.api", None)
    opened.load_extension("notebook_platform.runtime.integrations.spark", None)
    for line in sys.stdin:
        result = shell.run_cell(json.loads(line))
        error = result.error_before_exec or result.error_in_exec
        reply = {"error": f"{type(error).__name__}: {error}"} if error else {"value": result.result}
        print(json.dumps(reply, default=str), file=replies, flush=True)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
