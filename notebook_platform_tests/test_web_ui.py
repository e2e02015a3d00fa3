"""Dagster's web UI in a real browser, on the example project."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import urlencode

import dagster as dg
import pytest

from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.instance import LOCATION_NAME, open_instance
from notebook_platform_tests.projects import REPOSITORY, require, wait_for
from notebook_platform_tests.web_ui import launch_mutation, serving

pytestmark = pytest.mark.service

PLACE = f"/locations/{LOCATION_NAME}"
PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def box(module_sandbox):
    example = REPOSITORY / "examples" / "weather"
    ignored = shutil.ignore_patterns(".nbp")
    shutil.copytree(example, module_sandbox.root, dirs_exist_ok=True, ignore=ignored)
    module_sandbox.write("platform.yaml", "compute: {shared: {cu: 8}}")
    module_sandbox.notebook(
        "sizes.ipynb",
        "import os\nvalues = dbutils.jobs.taskValues",
        "values.set('threads', os.environ['OMP_NUM_THREADS'])\nvalues.set('day', fromDate)",
        "values.set('label', label)",
    )
    task = "tasks: [{name: a, notebook: sizes.ipynb, compute: {resource: shared, size: small}}]"
    module_sandbox.workflow("sized", f"parameters: {{label: plain}}\n{task}")
    module_sandbox.workflow(
        "daily",
        "parameters: {label: plain}\nwindow: {every: day, start: 2024-01-01, end: 2024-01-02}\n"
        f"{task}",
    )
    module_sandbox.workflow("leap", f"{task}\nschedules: [{{name: day, cron: '0 3 29 2 *'}}]")
    module_sandbox.workflow("typo", "tasks: [{name: a, notebok: sizes.ipynb}]")
    module_sandbox.workflow("bait", task)
    module_sandbox.notebook(
        "live.ipynb",
        f"import os, time\nwhile not os.path.exists({str(module_sandbox.root / 'go')!r}): time.sleep(0.1)",
        "from IPython.display import HTML\n"
        "HTML('''<p id=said></p><script>said.textContent = 'origin: ' + origin</script>''')",
    )
    module_sandbox.workflow("live", "tasks: [{name: a, notebook: live.ipynb}]")
    return module_sandbox


@pytest.fixture(scope="module")
def ui(box):
    require(shutil.which("chromium"), "chromium is not on PATH")
    with serving(box) as served:
        yield served


@pytest.fixture(scope="module")
def browser(ui):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=shutil.which("chromium"))
        context = chromium.new_context(base_url=ui.url, viewport={"width": 1400, "height": 860})
        context.set_default_timeout(PATIENCE_MS)
        context.route(
            lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort()
        )
        assert context.request.get(ui.link).ok
        yield context
        chromium.close()


@pytest.fixture
def page(browser, tmp_path):
    opened = browser.new_page()
    yield opened
    opened.screenshot(path=tmp_path / "last.png")
    opened.close()


@pytest.fixture(scope="module")
def instance(box):
    with open_instance(box.project) as opened:
        yield opened


@pytest.fixture(scope="module")
def expect():
    return pytest.importorskip("playwright.sync_api").expect


def keep_picture(page, name):
    if folder := os.environ.get("NBP_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


def finished(instance, job, count=1):
    """The results of a job's runs, latest first, once there are that many and all have ended."""

    def runs():
        found = instance.get_runs(dg.RunsFilter(job_name=job))
        return len(found) >= count and all(run.is_finished for run in found) and found

    return [run_result(instance, run.run_id) for run in wait_for(runs, f"runs of {job}")]


def test_a_broken_workflow_shows_its_error(page, expect):
    page.goto(f"{PLACE}/jobs/typo")
    expect(page.get_by_text(re.compile("workflows/typo.yaml:1:")).first).to_be_visible()


def test_a_launch_with_changed_parameters_and_compute(page, instance, expect):
    page.goto(f"{PLACE}/jobs/sized")
    page.get_by_role("button", name="Materialize").click(modifiers=["Shift"])
    editor = page.get_by_role("dialog").locator(".CodeMirror").filter(has_text="sized_settings")
    expect(editor).to_contain_text("label: plain")
    config = "{parameters: {label: changed}, compute: {size: medium}}"
    editor.evaluate(
        "(editor, text) => editor.CodeMirror.setValue(text)",
        f"resources: {{sized_settings: {{config: {config}}}}}",
    )
    page.get_by_role("dialog").get_by_role("button", name="Materialize").click()
    [result] = finished(instance, "sized")
    assert result.tasks["a"].values.items() >= {"label": "changed", "threads": "2"}.items()


def colour_of(page, step):
    # Found and read in one go, since a box that the chart has just replaced has no style.
    paint = page.wait_for_function(
        "find => { const box = document.querySelector(find);"
        " return box && getComputedStyle(box).background }",
        arg=f".chart-element[data-tooltip='{step}']",
    ).json_value()
    red, green, _ = map(int, re.search(r"rgba?\((\d+), (\d+), (\d+)", paint).groups())
    return "red" if red > green + 60 else "green" if green > red + 60 else "grey"


def test_a_failed_run_is_read_and_repaired(box, page, instance, expect):
    notebook = box.root / "notebooks" / "monthly.ipynb"
    working = notebook.read_text()
    notebook.write_text(working.replace('\\"temp_max\\"', '\\"temp_high\\"'))
    failed = box.json("run", "weather", code=1)
    notebook.write_text(working)

    page.set_viewport_size({"width": 1800, "height": 760})
    page.goto(f"/runs/{failed['run_id']}?logs=step:weather__chart")
    expect(
        page.get_by_text("needs every upstream to succeed: monthly is FAILED").first
    ).to_be_visible()
    page.locator("button:has([aria-label=gantt_waterfall])").click()

    def shown():
        return [colour_of(page, f"weather__{name}") for name in ("extract", "monthly", "chart")]

    # The boxes are drawn first, and take their states' colours a moment later.
    wait_for(lambda: shown() == ["green", "red", "grey"], "a green, a red and a grey step")
    assert shown() == ["green", "red", "grey"]
    keep_picture(page, "run")

    page.goto(f"/runs/{failed['run_id']}?logs=step:weather__monthly")
    with page.context.expect_page() as opened:
        page.locator("a[href^='/notebook']").last.click()
    expect(opened.value.get_by_text("KeyError").first).to_be_visible()
    opened.value.close()

    page.goto(f"/runs/{failed['run_id']}")
    page.get_by_role("button", name="Re-execute").locator("xpath=following::button[1]").click()
    page.get_by_role("menuitem", name="From failure").click()
    repair, _ = finished(instance, "weather", 2)
    assert (repair.state, repair.tasks["extract"].run_id) == ("SUCCESS", failed["run_id"])
    assert repair.tasks["summary"].exit_value.startswith("December was the wettest")
    assert repair.tasks["on_failure"].state == "EXCLUDED"

    page.goto(f"/runs/{repair.run_id}?logs=step:weather__on_failure")
    expect(page.get_by_text("ONE_FAILED needs a failure: summary is SUCCESS").first).to_be_visible()
    expect(page.get_by_text("STEP_SKIPPED").first).to_be_visible()
    page.locator("button:has([aria-label=gantt_waterfall])").click()
    assert colour_of(page, "weather__on_failure") == "grey"


def test_the_asset_graph_shows_tasks_and_outputs(page, expect):
    page.set_viewport_size({"width": 2100, "height": 1000})
    page.goto(f"{PLACE}/asset-groups/weather")
    for name in ("extract", "days", "months", "dry_spell", "on_failure"):
        expect(page.get_by_text(name, exact=True).last).to_be_visible()
    expect(page.get_by_text("Loading")).to_have_count(0)
    keep_picture(page, "assets")


def test_pausing_a_schedule_is_the_switch_that_nbp_shows(box, page, expect):
    page.goto("/automation")
    row = page.locator("[data-index]").filter(has_text="leap").first
    with page.expect_response(lambda answer: "StopSchedule" in answer.url):
        row.locator("label:has(input:checked)").click()
    assert [one["paused"] for one in box.json("schedule", "list")] == [True]


def test_a_backfill_runs_each_window(page, instance):
    page.goto(f"{PLACE}/jobs/daily")
    page.get_by_role("button", name="Materialize").click()
    page.get_by_role("dialog").get_by_role("button", name="All", exact=True).click()
    page.get_by_role("button", name="Launch backfill").click()
    wait_for(
        lambda: len(instance.get_runs(dg.RunsFilter(tags={"nbp/workflow": "daily"}))) == 2,
        "two runs",
    )
    runs = instance.get_runs(dg.RunsFilter(tags={"nbp/workflow": "daily"}))
    results = finished(instance, runs[0].job_name, 2)
    assert {one.tasks["a"].values["day"] for one in results} == {"2024-01-01", "2024-01-02"}


def test_logs_arrive_live_and_the_notebook_preview_is_sandboxed(box, ui, page, instance, expect):
    ui.ask(launch_mutation("live"))
    [run] = instance.get_runs(dg.RunsFilter(job_name="live"))
    # Dagster's page can miss an event that is logged as it subscribes, until another follows.
    wait_for(lambda: instance.all_logs(run.run_id, dg.DagsterEventType.STEP_START), "the step")
    frames = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda one: frames.append(one)))
    page.goto(f"/runs/{run.run_id}")
    expect(page.get_by_text("STEP_START").first).to_be_visible()
    box.write("go", "")
    expect(page.get_by_text("RUN_SUCCESS").first).to_be_visible()
    assert any("RunSuccessEvent" in frame for frame in frames)

    link = page.locator("a[href^='/notebook']").last.get_attribute("href")
    page.goto(f"{PLACE}/jobs/live")
    page.get_by_text("a", exact=True).last.click()
    page.get_by_text("View Notebook").click()
    expect(page.frame_locator("iframe").locator("#said")).to_have_text("origin: null")
    page.goto(link)
    expect(page.locator("#said")).to_have_text("origin: null")


def test_a_page_on_another_port_can_neither_launch_nor_frame(ui, page, instance, httpserver):
    httpserver.expect_request("/").respond_with_data("<body>", content_type="text/html")
    page.goto(f"http://127.0.0.1:{httpserver.port}/")
    target = f"{ui.url}/graphql?{urlencode({'query': launch_mutation('bait')})}"

    for method, status in (("GET", 405), ("POST", 403)):
        with page.expect_response(target) as answer:
            page.evaluate(
                "([url, method]) => { fetch(url, {method, mode: 'no-cors', credentials: 'include'}).catch(() => {}) }",
                [target, method],
            )
        assert answer.value.status == status
    socket = page.evaluate(
        "url => new Promise(end => { const socket = new WebSocket(url, 'graphql-ws');"
        " socket.onopen = () => end('open'); socket.onerror = () => end('refused') })",
        f"{ui.url.replace('http', 'ws')}/graphql",
    )
    assert socket == "refused"
    with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
        page.set_content(f"<iframe src='{ui.url}/runs'></iframe>")
    page.set_content(f"<form method=post action='{target}'><button>Go</button></form>")
    with page.expect_response(target) as answer:
        page.get_by_role("button").click()
    assert answer.value.status == 403
    assert not instance.get_runs(dg.RunsFilter(job_name="bait"))
