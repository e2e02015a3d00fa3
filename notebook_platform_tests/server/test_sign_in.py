"""People sign in with a real browser and a real provider, through nginx with TLS and a path prefix."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from notebook_platform.orchestration.state.instance import LOCATION_NAME
from notebook_platform_tests.projects import Sandbox, children, free_port, require, wait_for
from notebook_platform_tests.server.team import PLATFORM, write_project
from notebook_platform_tests.servers.nginx_server import tls_proxy
from notebook_platform_tests.servers.oidc_server import SECRET, oidc_server
from notebook_platform_tests.web_ui import WebUi, serving

pytestmark = pytest.mark.service

HOST, OWNER = "notebooks.test", "the-owners-own-token-4c7e"
PATIENCE_MS = 120_000
ACCOUNTS = {
    "ada": {"email": "Ada@example.com", "email_verified": True},
    # No cookie could hold this many groups.
    "bo": {
        "email": "bo@example.com",
        "groups": ["analytics", *(f"group-{n:030}" for n in range(300))],
    },
    "cy": {"email": "cy@example.com", "groups": ["interns"]},
    "eve": {"email": "ada@example.com", "email_verified": False},
}
ACCESS = """
url: {url}
access:
  oidc: {{issuer: "{issuer}", client_id: nbp, client_secret: {{env: OIDC_SECRET}}}}
  roles:
    - {{role: viewer, groups: [analytics]}}
    - {{role: operator, users: [ada@example.com], environments: [dev]}}
"""


@dataclass
class Site:
    sandbox: Sandbox
    direct: WebUi
    url: str
    access: str
    certificate: Path

    def set_access(self, more=""):
        self.sandbox.write("platform.yaml", PLATFORM + self.access + more)


@pytest.fixture(scope="module")
def site(module_sandbox, tmp_path_factory):
    require(shutil.which("chromium"), "chromium is not on PATH")
    folder, public_port, port = tmp_path_factory.mktemp("site"), free_port(), free_port()
    url = f"https://{HOST}:{public_port}/notebooks"
    with (
        oidc_server(f"{url}/sign-in/callback", ACCOUNTS, folder / "oidc.log") as issuer,
        tls_proxy(folder, HOST, public_port, port) as certificate,
    ):
        write_project(module_sandbox, access := ACCESS.format(url=url, issuer=issuer))
        variables = {"OIDC_SECRET": SECRET, "NBP_TOKEN": OWNER}
        with serving(module_sandbox, env=variables, command="serve", port=port) as ui:
            yield Site(module_sandbox, ui, url, access, certificate)


@pytest.fixture(scope="module")
def chromium(site):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    hosts = f"--host-resolver-rules=MAP {HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=[hosts, "--no-proxy-server"]
        )
        yield browser
        browser.close()


@pytest.fixture
def page(chromium, tmp_path):
    context = chromium.new_context(
        ignore_https_errors=True, viewport={"width": 1400, "height": 860}
    )
    context.set_default_timeout(PATIENCE_MS)
    yield (opened := context.new_page())
    opened.screenshot(path=tmp_path / "last.png")
    context.close()


@pytest.fixture(scope="module")
def expect():
    return pytest.importorskip("playwright.sync_api").expect


def log_in(page, address, login):
    page.goto(address)
    page.locator("[name=login]").fill(login)
    page.locator("[name=password]").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()


def test_an_operator_launches_as_herself_and_signs_out(site, page, expect, tmp_path):
    launchpad = f"{site.url}/locations/{LOCATION_NAME}/jobs/plain/playground"
    site.sandbox.workflow(
        "plain",
        "parameters: {n: 1}\ntasks: [{name: count, notebook: count.ipynb, outputs: [rows]}]",
    )
    wait_for(lambda: "plain" in site.direct.job_names(), "the job")
    sockets = []
    page.on("websocket", lambda socket: sockets.append(socket))
    log_in(page, launchpad, "ada")
    expect(page.locator("#nbp-user")).to_contain_text("Ada@example.com · operator")
    expect(page).to_have_url(re.compile(f"^{re.escape(launchpad)}"))
    [cookie] = page.context.cookies(site.url + "/")
    assert (cookie["secure"], cookie["httpOnly"], cookie["path"]) == (True, True, "/notebooks")

    editor = page.locator(".CodeMirror").first
    choose = "(box, name) => box.CodeMirror.setValue(`resources: {plain_settings: {config: {environment: ${name}}}}`)"
    editor.evaluate(choose, "prod")
    page.get_by_role("button", name="Launch Run").click()
    expect(page.locator("#nbp-refusal")).to_contain_text('may not start runs of "plain" in "prod"')
    page.screenshot(path=tmp_path / "refusal.png")
    page.reload()
    editor.evaluate(choose, "dev")
    page.get_by_role("button", name="Launch Run").click()
    page.wait_for_url(re.compile(r"/notebooks/runs/"))
    run = site.direct.ended(page.url.rpartition("/")[2].partition("?")[0])
    assert run["tasks"]["count"]["values"] == {"variables": []}
    page.reload()
    expect(page.get_by_text("RUN_SUCCESS").first).to_be_visible()
    link = page.locator("a[href*='/notebook?']").last.evaluate("link => link.href")
    other_tab = page.context.new_page()
    other_tab.goto(link)
    expect(other_tab.get_by_text("printed in dev", exact=True)).to_be_visible()
    other_tab.goto(f"{site.url}/runs")
    expect(other_tab.get_by_text("Ada@example.com", exact=True).first).to_be_visible()

    # The UI's own socket would end anyway, when its page is sent to sign in.
    page.goto(f"{site.url}/server_info")
    page.evaluate(
        "url => new Promise(done => { window.socket = new WebSocket(url, 'graphql-ws'); socket.onopen = done })",
        f"{site.url.replace('https', 'wss')}/graphql",
    )
    other_tab.get_by_role("button", name="Sign out").click()
    expect(other_tab.get_by_text("You have signed out.")).to_be_visible()
    page.wait_for_function("socket.readyState == WebSocket.CLOSED")
    page.context.add_cookies([cookie])
    assert page.goto(f"{site.url}/api/v1/me").status == 401
    logged = site.direct.get("/audit", user="ada@example.com")
    assert [(one["action"], one["via"]) for one in logged] == [
        ("session.end", "ui"),
        ("run.start", "ui"),
        ("run.start", "ui"),
        ("session.start", "ui"),
    ]
    assert all(socket.url.startswith("wss://") for socket in sockets) and sockets


def test_an_expired_session_leads_through_the_provider_and_back(site, page, expect):
    address, errors = f"{site.url}/runs?view=backfills", []
    page.on("console", lambda said: said.text.startswith("shown: ") and errors.append(said.text))
    page.add_init_script(
        "new MutationObserver(() => { const text = document.body?.innerText;"
        " if (/unexpected|GraphQL error/i.test(text)) console.log('shown: ' + text)"
        " }).observe(document, {subtree: true, childList: true})"
    )
    log_in(page, address, "bo")
    expect(page.locator("#nbp-user")).to_contain_text("bo@example.com · viewer")
    with page.expect_response(address):
        try:
            with page.expect_request(re.compile("/sign-in/provider")):
                site.set_access("  session_length: 1s\n")
        finally:
            site.set_access()
    assert len(site.direct.get("/audit", user="bo@example.com", action="session.start")) > 1
    expect(page.get_by_role("tab", name="Backfills")).to_have_attribute("aria-selected", "true")
    expect(page.locator("#nbp-user")).to_contain_text("bo@example.com")
    assert errors == []


@pytest.mark.parametrize(
    ("login", "notice", "status"),
    [("cy", "No rule gives cy@example.com a role", 403), ("eve", "has not verified", 401)],
)
def test_someone_without_a_rule_gets_nothing(site, page, expect, login, notice, status):
    log_in(page, f"{site.url}/runs", login)
    expect(page.get_by_role("alert")).to_contain_text(notice)
    for path in ("/api/v1/runs", "/graphql?query={version}", "/server_info"):
        cookies = "; ".join(
            f"{one['name']}={one['value']}" for one in page.context.cookies(site.url + "/")
        )
        assert site.direct.holding(None).send("GET", path, Cookie=cookies)[0] == status
    site.direct.holding(None).send("DELETE", f"/notebooks/api/v1/tokens/{login}", Cookie=cookies)
    [entry] = site.direct.get("/audit", target=f"DELETE /api/v1/tokens/{login}")
    assert entry["user"] == {403: "cy@example.com", 401: "unknown"}[status]


def test_a_token_signs_in_on_the_page_and_without_the_prefix(site, page, expect):
    page.goto(f"{site.direct.url}/sign-in")
    page.get_by_text("Use a token", exact=True).click()
    page.get_by_label("Token").fill(OWNER)
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("#nbp-user")).to_contain_text("owner · admin")
    # The UI moves on from its root by itself, and drops the last slash on the way.
    expect(page).to_have_url(re.compile(f"^{re.escape(site.direct.url)}/notebooks/\\w"))


def test_a_session_that_ends_while_the_page_loads_leads_to_signing_in(site, page, expect):
    def sign_in_only_this(route):
        document = route.fetch(headers=site.direct.headers)
        assert document.ok
        route.fulfill(response=document)

    address = f"{site.direct.url}/notebooks/runs"
    page.route(address, sign_in_only_this)
    page.goto(address, wait_until="commit")
    expect(page.locator("[name=login]")).to_be_visible()


def test_the_cli_works_through_the_proxy_and_no_secret_is_kept_or_passed_on(site, tmp_path):
    variables = {
        "NBP_URL": site.url.replace(HOST, "127.0.0.1"),
        "NBP_TOKEN": OWNER,
        "NO_PROXY": "*",
    }
    assert "REQUESTS_CA_BUNDLE" in Sandbox(tmp_path).nbp("runs", env=variables, code=2).stderr
    variables["REQUESTS_CA_BUNDLE"] = str(site.certificate)
    assert len(Sandbox(tmp_path).json("schedule", "list", env=variables)) == 6
    holders = []
    for process, command in children(site.direct.process.pid, "python", recursive=True).items():
        with suppress(psutil.NoSuchProcess):
            if {"NBP_TOKEN", "OIDC_SECRET"} & process.environ().keys():
                holders.append(command.split()[3])
    assert holders == ["notebook_platform.server"]
    for file in filter(Path.is_file, site.sandbox.root.rglob("*")):
        assert not re.search(f"{OWNER}|{SECRET}".encode(), file.read_bytes()), file
