"""Real SMTP and webhook servers on loopback, which keep what they receive."""

import email
import email.policy
import re
import threading

from aiosmtpd.controller import Controller
from pytest_httpserver import HTTPServer
from werkzeug import Response

from notebook_platform_tests.projects import free_port


class MailServer:
    """`with MailServer() as mail:` gives `url`, for a destination, and `messages`."""

    def __init__(self, **options):
        self._options = options

    def __enter__(self):
        self.failures = 0
        """How many more messages it keeps, and yet answers with an error."""
        self.messages = []
        self.refused = set()
        """Addresses that it has no mailbox for."""
        self._smtp = Controller(self, "127.0.0.1", free_port(), ready_timeout=60, **self._options)
        self._smtp.start()
        self.url = f"mailto://127.0.0.1:{self._smtp.port}?from=nbp@example.com&to=team@example.com"
        return self

    def __exit__(self, *error):
        self._smtp.stop()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refused:
            return "550 No such mailbox"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(
            email.message_from_bytes(envelope.content, policy=email.policy.default)
        )
        self.failures -= 1
        return "451 Try again" if self.failures >= 0 else "250 OK"


class WebhookServer:
    """`with WebhookServer() as hook:` gives `url`, for a destination, `received` and `titles`."""

    def __enter__(self):
        self.received = []
        """The JSON of each request that it accepted: `id`, `title`, `message` and `type`."""
        self.requests = []
        """Every request, accepted or not."""
        self.failures = 0
        """How many more requests it refuses."""
        self.refusal = (503, {})
        """The status and the headers of a refusal."""
        self.answers = threading.Event()
        """While it is clear, requests hang."""
        self.answers.set()
        self._http = HTTPServer("127.0.0.1", threaded=True)
        self._http.expect_request(re.compile(".*")).respond_with_handler(self._receive)
        self._http.start()
        self.url = f"json://127.0.0.1:{self._http.port}/hook"
        self.address = f"http://127.0.0.1:{self._http.port}"
        return self

    def __exit__(self, *error):
        self.answers.set()
        self._http.stop()

    @property
    def titles(self):
        return [alert["title"] for alert in self.received]

    def _receive(self, request):
        self.requests.append(request)
        self.answers.wait()
        if self.failures > 0:
            self.failures -= 1
            return Response(status=self.refusal[0], headers=self.refusal[1])
        if request.method == "POST":
            self.received.append(request.get_json())
        return Response()
