"""A real OpenID Connect provider on loopback, with its own pages for logging in."""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from notebook_platform_tests.projects import free_port, require, wait_for

SECRET = "the-clients-secret-8d1f"
_FOLDER = Path("/opt/nbp-oidc")
# Any password will do. The provider requires PKCE, and gives the claims only through userinfo.
_PROGRAM = """
import Provider from "oidc-provider";
const {port, callback, secret, accounts} = JSON.parse(process.argv[1]);
new Provider(`http://127.0.0.1:${port}`, {
  clients: [{client_id: "nbp", client_secret: secret, redirect_uris: [callback]}],
  pkce: {required: () => true},
  claims: {openid: ["sub"], email: ["email", "email_verified"], groups: ["groups"]},
  findAccount: (_, sub) => ({accountId: sub, claims: () => ({sub, ...accounts[sub]})}),
}).listen(port, "127.0.0.1");
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def oidc_server(callback, accounts, log):
    """Yields the issuer. `accounts` has each login's claims."""
    require(_FOLDER.exists() and shutil.which("node"), "No provider; see .ci/install.d/oidc.sh")
    port = free_port()
    settings = json.dumps(
        {"port": port, "callback": callback, "secret": SECRET, "accounts": accounts}
    )
    command = ["node", "--input-type=module", "-e", _PROGRAM, settings]
    with (
        log.open("w") as said,
        subprocess.Popen(command, cwd=_FOLDER, stdout=said, stderr=said) as process,
    ):
        try:
            wait_for(lambda: is_listening(port) or process.poll() is not None, "the provider")
            assert process.poll() is None, log.read_text()
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
