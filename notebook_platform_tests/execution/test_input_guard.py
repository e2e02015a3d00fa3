"""A task may do what it likes to the links in its input folder, and no published file changes."""

import os
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from textwrap import dedent

import pytest

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.processes.warm_kernels import warm_kernels
from notebook_platform_tests.execution.attempts import run_cells, run_file, run_script
from notebook_platform_tests.projects import BIN, require

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has file leases")

NAMES = ("read", "write", "append", "cut", "shell", "thread", "renamed", "moved", "gone", "deep/a")
START = """
import os, pathlib, shutil, subprocess, threading, time
folder, root = pathlib.Path(os.environ["FOLDER"]), pathlib.Path(os.environ["ROOT"])
def append(file, text="+"):
    with open(file, "a") as opened:
        opened.write(text)
def meet(mine, theirs):
    (root / mine).touch()
    while not (root / theirs).exists():
        time.sleep(0.01)
"""
CHANGES = """
(folder / "write").write_text("new")
append(folder / "append")
os.truncate(folder / "cut", 1)
subprocess.run(f"echo new >> {folder}/shell", shell=True, check=True)
threads = [threading.Thread(target=append, args=[folder / "thread"]) for _ in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
append((folder / "renamed").rename(root / "renamed"))
(folder / "moved").rename(root / "moved")
(folder / "gone").unlink()
append((folder / "deep").rename(folder / "shallow") / "a")
"""
DOCKER_CAPABILITIES = (
    "-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap,+net_bind_service,"
    "+net_raw,+sys_chroot,+mknod,+audit_write,+setfcap"
)


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_text() for file in files}


@pytest.fixture
def published(sandbox):
    for name in NAMES:
        sandbox.write(f"published/{name}", "old")
    yield sandbox.root / "published"
    assert contents(sandbox.root / "published") == dict.fromkeys(NAMES, "old")


def with_input(published, name="input"):
    """Returns the options of an attempt that reads a folder of links, which is made if need be."""
    folder = published.with_name(name)
    if not folder.exists():
        shutil.copytree(published, folder, copy_function=os.link)
    return {
        "input_folders": (folder,),
        "env": {"FOLDER": str(folder), "ROOT": str(published.parent)},
    }


def run_together(sandbox, *tasks):
    for number, (code, _) in enumerate(tasks):
        sandbox.write(f"{number}.py", START + dedent(code))
    with ThreadPoolExecutor() as pool:
        running = [
            pool.submit(run_file, sandbox, f"{number}.py", kind="script", **options)
            for number, (_, options) in enumerate(tasks)
        ]
    return [one.result().succeeded() for one in running]


@pytest.mark.parametrize("kind", ["script", "cold kernel", "warm kernel"])
def test_a_file_is_copied_only_when_the_task_changes_it(sandbox, published, kind):
    run = run_script if kind == "script" else run_cells
    with warm_kernels() if kind == "warm kernel" else nullcontext():
        run(sandbox, START + CHANGES, **with_input(published)).succeeded()
    assert contents(sandbox.root / "input") == {
        "read": "old",
        "write": "new",
        "append": "old+",
        "cut": "o",
        "shell": "oldnew\n",
        "thread": "old++++",
        "shallow/a": "old+",
    }
    assert (sandbox.root / "input" / "read").samefile(published / "read")
    assert (sandbox.root / "renamed").read_text() == "old+"
    assert (sandbox.root / "moved").read_text() == "old"
    assert not (sandbox.root / "moved").samefile(published / "moved")


def test_a_task_that_reads_the_file_meanwhile_sees_no_change(sandbox, published):
    writer = 'meet("writer", "reader"); append(folder / "append"); (root / "written").touch()'
    reader = """
        with open(folder / "append") as early:
            meet("reader", "written")
            append(folder / "append", "!")
            print(early.read())
    """
    options = [with_input(published, name) for name in ("first", "second")]
    _, read = run_together(sandbox, (writer, options[0]), (reader, options[1]))
    assert read.log == "old\n"
    texts = [(sandbox.root / name / "append").read_text() for name in ("first", "second")]
    assert texts == ["old+", "old!"]


def test_iterations_that_share_a_folder_lose_none_of_their_writes(sandbox, published):
    code = "meet('{}', '{}')\nfor name in " + repr(NAMES) + ": append(folder / name)"
    options = with_input(published)
    run_together(sandbox, (code.format("a", "b"), options), (code.format("b", "a"), options))
    assert contents(sandbox.root / "input") == dict.fromkeys(NAMES, "old++")


@pytest.mark.parametrize("moved", ["deep/a", "deep", "."])
def test_a_link_that_is_moved_away_becomes_a_copy_at_once(sandbox, published, moved):
    """Another notebook may write it next, or the machine may stop."""
    code = f"""
(folder / "{moved}").rename(root / "away")
while (root / "away" / os.path.relpath("deep/a", "{moved}")).stat().st_nlink > 1:
    time.sleep(0.01)
"""
    run_script(sandbox, START + code, task={"timeout": 120}, **with_input(published)).succeeded()


def test_a_write_through_the_tasks_own_hard_link_fails_it(sandbox, published):
    code = 'os.link(folder / "write", root / "mine"); append(root / "mine")'
    ran = run_cells(sandbox, START + code, **with_input(published))
    assert ran.error_code is ErrorCode.OUTPUT_ERROR
    assert "input/write, by a hard link" in ran.message


def test_a_copy_that_cannot_be_made_fails_the_task(sandbox, published):
    code = """
import resource
resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, (1, 1))
append(folder / "append")
"""
    ran = run_script(sandbox, START + code, **with_input(published))
    assert ran.error_code is ErrorCode.OUTPUT_ERROR
    assert "input/append: File too large" in ran.message


def test_a_file_that_gives_no_lease_is_copied_at_the_start(sandbox, published):
    with (published / "append").open("a"):
        ran = run_script(sandbox, START + 'append(folder / "append")', **with_input(published))
    ran.succeeded()
    assert (sandbox.root / "input" / "append").read_text() == "old+"


def test_an_input_may_have_more_files_than_a_process_may_open(sandbox):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    for number in range(1100):
        sandbox.write(f"many/{number}", "old")
    code = "import resource; print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])\n"
    code += 'append(folder / "7")'
    options = with_input(sandbox.root / "many")
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        ran = run_script(sandbox, START + code, **options).succeeded()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert ran.log == "1024\n"
    assert [file.name for file in sandbox.root.glob("input/*") if file.stat().st_nlink == 1] == [
        "7"
    ]


def test_a_task_that_changes_many_files_gets_the_rest_at_once(sandbox):
    for number in range(120):
        sandbox.write(f"many/{number}", "old")
    code = "for number in range(110): append(folder / str(number))"
    run_script(sandbox, START + code, **with_input(sandbox.root / "many")).succeeded()
    assert set(contents(sandbox.root / "many").values()) == {"old"}
    assert list(contents(sandbox.root / "input").values()).count("old+") == 110
    assert (sandbox.root / "input" / "119").stat().st_nlink == 1


def test_root_in_a_container_reads_links_and_keeps_its_rights(sandbox):
    require(os.geteuid() == 0 and shutil.which("setpriv"), "It needs root and setpriv")
    sandbox.write("theirs/.keep", "")
    os.chown(sandbox.root / "theirs", 1000, 1000)
    sandbox.notebook("make.ipynb", "for name in 'ab': open(f'{location}/{name}', 'w').write('old')")
    sandbox.notebook(
        "change.ipynb",
        """
        import os
        with open(f"{input_orders}/a", "a") as file:
            file.write("+")
        with open("theirs/seen", "a") as file:
            print(open(f"{input_orders}/a").read(), os.stat(f"{input_orders}/b").st_ino, file=file)
        """,
    )
    sandbox.workflow(
        "sales",
        """
        tasks:
          - {name: make, notebook: make.ipynb, outputs: Orders}
          - name: change
            notebook: change.ipynb
            depends_on: make
            inputs: Orders
            for_each: {inputs: [1, 2], concurrency: 1}
        """,
    )
    command = ["setpriv", "--bounding-set", DOCKER_CAPABILITIES, BIN / "nbp", "run", "sales"]
    subprocess.run(command, cwd=sandbox.root, check=True)
    (stored,) = sandbox.root.glob(".nbp/outputs/**/orders/data/*")
    inode = (stored / "b").stat().st_ino
    assert (sandbox.root / "theirs" / "seen").read_text() == f"old+ {inode}\nold++ {inode}\n"
    assert contents(stored) == {"a": "old", "b": "old"}
