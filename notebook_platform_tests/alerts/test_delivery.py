import json
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import requests

from notebook_platform.alerts import delivery, transport
from notebook_platform.alerts.delivery import deliver, retry_delay
from notebook_platform.alerts.messages import Failure, compose
from notebook_platform.alerts.outbox import Outbox, PendingAlert, waiting_outboxes
from notebook_platform.alerts.webhook import Refusal
from notebook_platform_tests.projects import free_port
from notebook_platform_tests.servers.inboxes import MailServer, WebhookServer

LINK = "http://127.0.0.1:3000/runs/run-1"


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(delivery, "QUICK_DELAYS", (0, 0, 0))
    monkeypatch.setattr(delivery, "QUICK_PERIOD", timedelta(hours=1))


@pytest.fixture
def hook():
    with WebhookServer() as hook:
        yield hook


@pytest.fixture
def mail():
    with MailServer() as mail:
        yield mail


def alert(event="failed", recipient="oncall", failures=(), **fields):
    message = compose(f"daily {event}", "failure", LINK, [("Run", "run-1")], failures)
    return PendingAlert(event=event, recipient=recipient, message=message, **fields)


def send(sandbox, url, *alerts, name="oncall"):
    """Posts and delivers alerts, and gives what was reported."""
    sandbox.write("platform.yaml", f'destinations: {{{name}: {{url: "{url}"}}}}')
    outbox = Outbox.of(sandbox.project, "run-1", alerts[0].recipient)
    for one in alerts:
        outbox.post(one)
    reports = []
    deliver(outbox, reports.append)
    return reports


def deliver_later(sandbox):
    reports = []
    for outbox in waiting_outboxes(sandbox.project):
        for one in outbox.pending():
            outbox.save(one.model_copy(update={"next_try": datetime.now(UTC)}))
        deliver(outbox, reports.append)
    return reports


def test_each_event_arrives_once_and_in_order_however_many_raise_it(sandbox, hook):
    assert send(sandbox, hook.url, alert("started")) == []

    def raise_and_deliver(_):
        outbox = Outbox.of(sandbox.project, "run-1", "oncall")
        for event in ("started", "is late", "failed"):
            outbox.post(alert(event))
        deliver(outbox, print)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(raise_and_deliver, range(8)))
    assert hook.titles == ["daily started", "daily is late", "daily failed"]
    assert list(waiting_outboxes(sandbox.project)) == []


def test_destination_that_recovers_gets_one_copy(sandbox, hook):
    hook.failures = 2
    [report] = send(sandbox, hook.url, alert())
    assert hook.titles == ["daily failed"]
    assert "delivered on try 3" in report
    assert "503" in report


def test_long_outage_is_reported_and_the_letter_is_kept_for_later(sandbox, hook):
    hook.failures = 100
    [report] = send(sandbox, hook.url, alert())
    assert '"daily failed" to oncall could not be delivered in 4 tries' in report
    hook.failures = 0
    deliver_later(sandbox)
    assert hook.titles == ["daily failed"]


def test_alert_that_failed_for_a_day_is_given_up(sandbox, hook):
    hook.failures = 100
    [report] = send(sandbox, hook.url, alert(first_try=datetime.now(UTC) - timedelta(hours=25)))
    assert "given up" in report
    assert len(hook.requests) == 1
    assert list(waiting_outboxes(sandbox.project)) == []


def test_alert_that_waited_out_a_long_outage_is_sent(sandbox, hook):
    assert send(sandbox, hook.url, alert(raised=datetime.now(UTC) - timedelta(days=3))) == []
    assert hook.titles == ["daily failed"]


@pytest.mark.parametrize(("failing_for", "delay"), [(0, 60), (600, 600), (50_000, 3600)])
def test_later_tries_back_off(failing_for, delay):
    now = datetime.now(UTC)
    tried = alert(tries=5, first_try=now - timedelta(seconds=failing_for))
    assert retry_delay(tried, now).total_seconds() == delay


@pytest.mark.parametrize("scheme", ["json", "http", "mailto", "nonsense"])
def test_url_is_in_no_report_and_in_no_file_but_a_private_one(sandbox, scheme, capfd):
    url = f"{scheme}://user:the-password@127.0.0.1:{free_port()}/the-secret-path?to=a@example.com"
    [report] = send(sandbox, url, alert())
    copy = sandbox.project.cache / "last-valid/destinations.json"
    assert copy.stat().st_mode & 0o007 == 0
    stored = [file.read_text() for file in sandbox.project.state.rglob("*.json") if file != copy]
    for text in [report, *stored, *capfd.readouterr()]:
        assert "the-password" not in text
        assert "the-secret-path" not in text


def test_plain_http_address_is_a_webhook_that_keeps_its_query(sandbox, hook):
    send(sandbox, hook.url.replace("json:", "http:") + "?key=a%2Bb&format=x&method=y", alert())
    assert hook.titles == ["daily failed"]
    assert hook.requests[0].args.to_dict() == {"key": "a+b", "format": "x", "method": "y"}


@pytest.mark.parametrize("target", ["/a;h//b/../c/?a=1&a=2&b&c[]=%2f%7E+x", "/?", "/%zz"])
def test_webhook_address_is_sent_as_written(sandbox, hook, target):
    assert send(sandbox, hook.address.replace("//", "//me:p%40ss@") + target, alert()) == []
    [request] = hook.requests
    assert request.environ["REQUEST_URI"] == target
    assert (request.authorization.username, request.authorization.password) == ("me", "p@ss")


@pytest.mark.parametrize("scheme", ["json", "http"])
@pytest.mark.parametrize("status", [301, 302, 307])
def test_redirect_is_no_delivery(sandbox, hook, scheme, status):
    hook.failures, hook.refusal = 4, (status, {"Location": "/login"})
    [report] = send(sandbox, hook.url.replace("json", scheme), alert())
    assert f"{status}" in report
    assert "Give the final address" in report
    assert {request.path for request in hook.requests} == {"/hook"}
    assert len(list(waiting_outboxes(sandbox.project))) == 1


@pytest.mark.parametrize("scheme", ["json", "http"])
def test_retry_after_holds_back_the_whole_outbox(sandbox, hook, scheme):
    hook.failures, hook.refusal = 1, (429, {"Retry-After": "600"})
    before = datetime.now(UTC)
    [report] = send(sandbox, hook.url.replace("json", scheme), alert("started"), alert())
    assert "429" in report
    assert len(hook.requests) == 1
    [outbox] = waiting_outboxes(sandbox.project)
    assert [one.next_try >= before + timedelta(seconds=600) for one in outbox.pending()] == [
        True
    ] * 2


@pytest.mark.parametrize(
    ("header", "waits"),
    [
        ("Wed, 21 Oct 2099 07:28:00 GMT", True),
        ("Wed, 21 Oct 2015 07:28:00 GMT", False),
        ("-1", False),
        ("soon", False),
        ("9" * 30, False),
    ],
)
def test_retry_after_may_be_a_date_or_nonsense(header, waits):
    assert (Refusal(429, header).wait > timedelta()) == waits


@pytest.mark.parametrize("scheme", ["json", "http"])
def test_repeat_has_the_same_key_and_another_alert_has_another(sandbox, hook, scheme):
    hook.failures = 4
    send(sandbox, hook.url.replace("json", scheme), alert())
    deliver_later(sandbox)
    send(sandbox, hook.url.replace("json", scheme), alert("started"))
    *repeats, other = keys = [request.headers["Idempotency-Key"] for request in hook.requests]
    assert (len(repeats), len(set(repeats)), other in repeats) == (5, 1, False)
    assert [one["id"] for one in hook.received] == keys[-2:]


def test_repeated_mail_has_the_same_message_id(sandbox, mail):
    mail.failures = 1
    send(sandbox, mail.url, alert())
    send(sandbox, mail.url, alert("started"))
    [first], [repeat], [other] = (message.get_all("Message-ID") for message in mail.messages)
    assert first == repeat != other


@pytest.fixture
def posted(monkeypatch):
    """Keeps what would go to a service with a fixed address, and sends nothing."""
    bodies = []

    def keep(session, request, **options):
        bodies.append(json.loads(request.body))
        response = requests.Response()
        response.status_code, response._content = 200, b"{}"
        return response

    monkeypatch.setattr(requests.Session, "send", keep)
    return bodies


def test_services_get_the_key_and_no_more_text_than_they_take(sandbox, posted):
    failures = [Failure(f"task {number}", "NotebookError", "x" * 1000) for number in range(5)]
    for name, url in {
        "page": "pagerduty://key@token",
        "chat": f"discord://{'1' * 24}/{'t' * 64}",
    }.items():
        assert send(sandbox, url, alert(recipient=name, failures=failures), name=name) == []
    page, chat = posted
    assert LINK in page["payload"]["summary"]
    assert len(page["payload"]["summary"]) <= 1024
    assert len(page["dedup_key"]) == 36
    assert f"{LINK}\nAlert: " in chat["content"]
    assert len(chat["content"]) <= 2000


def test_mail_port_465_starts_with_tls(sandbox, tmp_path, monkeypatch):
    pem = tmp_path / "server.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    made = subprocess.run(
        ["openssl", *options.split(), "-keyout", "-"], capture_output=True, check=True
    )
    pem.write_bytes(made.stdout)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(pem)
    with MailServer(ssl_context=context) as mail:
        # Only root may listen on the real port.
        monkeypatch.setattr(transport, "_TLS_MAIL_PORT", int(mail.url.split(":")[2].split("?")[0]))
        assert send(sandbox, mail.url.replace("mailto", "mailtos") + "&verify=no", alert()) == []
    assert [message["Subject"] for message in mail.messages] == ["daily failed"]


@pytest.mark.parametrize(
    "broken", ["destinations: {oncall: [", "", "destinations: {oncall: {url: cut}}\nx: 1"]
)
def test_broken_platform_file_leaves_the_last_valid_destinations(sandbox, hook, broken):
    send(sandbox, hook.url, alert("started"))
    sandbox.write("platform.yaml", broken)
    Outbox.of(sandbox.project, "run-1", "oncall").post(alert())
    assert deliver_later(sandbox) == []
    assert hook.titles == ["daily started", "daily failed"]


@pytest.mark.parametrize("option", ["", "&format=html"])
def test_users_text_stays_text_in_mail(sandbox, mail, option):
    failure = Failure("<b>läd</b>", "NotebookError", "\x1b[31m<script>x</script>\udc80\nRun: 2", 4)
    one = alert("failed\r\nBcc: thief@example.com", "me+nbp@example.com", [failure])
    assert send(sandbox, mail.url + option, one, name="email") == []
    [message] = mail.messages
    assert message["To"] == "me+nbp@example.com"
    assert message["Subject"] == "daily failed Bcc: thief@example.com"
    assert "Bcc" not in message
    if option:
        html = message.get_body(("html",)).get_content()
        assert "&lt;script&gt;" in html
        assert "<script>" not in html
        assert "<b>" not in html
        return
    assert message.get_content_type() == "text/plain"
    plain = message.get_content().splitlines()
    assert {LINK, "Cell: 4", "Error: NotebookError: <script>x</script> Run: 2"} <= set(plain)


def test_refused_address_brings_the_others_no_second_copy(sandbox, mail):
    mail.refused.add("left@example.com")
    [report] = send(sandbox, f"{mail.url},left@example.com", alert())
    assert "left@example.com" in report
    mail.refused.clear()
    deliver_later(sandbox)
    assert [message["To"] for message in mail.messages] == ["team@example.com", "left@example.com"]


def test_many_long_failures_make_a_short_message():
    failures = [Failure(f"task {number}", "NotebookError", "x" * 10**5) for number in range(100)]
    body = alert(failures=failures).message.body
    assert len(body) < 4000
    assert "Failed tasks not shown: 95" in body


def test_alert_command_says_whether_a_destination_works(sandbox, hook):
    sandbox.write("platform.yaml", f"destinations: {{oncall: {{url: '{hook.url}'}}}}")
    hook.failures = 1
    assert "503" in sandbox.nbp("alert", "oncall", code=1).stderr
    sandbox.nbp("alert", "oncall")
    assert hook.titles == ["Test alert from Notebook Platform"]
    assert 'Did you mean "oncall"?' in sandbox.nbp("alert", "oncal", code=2).stderr
