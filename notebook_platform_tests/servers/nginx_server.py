"""A real nginx on loopback, with the settings that docs/deployment.md gives."""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

from notebook_platform_tests.projects import REPOSITORY, require, wait_for
from notebook_platform_tests.servers.oidc_server import is_listening

_PROGRAMS = Path("/opt/nbp-nginx")


@contextmanager
def tls_proxy(folder, host, port, upstream_port):
    """Yields the file of its certificate, which is for `host` and for 127.0.0.1."""
    require(_PROGRAMS.exists(), "nginx is not installed; see .ci/install.d/nginx.sh")
    request = f"req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={host} -addext subjectAltName=DNS:{host},IP:127.0.0.1 -keyout example.com.key -out example.com.pem"
    subprocess.run(
        [_PROGRAMS / "bin/openssl", *request.split()], cwd=folder, check=True, capture_output=True
    )
    [site] = re.findall(r"(?s)```nginx\n(.*?)```", (REPOSITORY / "docs/deployment.md").read_text())
    for old, new in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/ssl": str(folder),
        ":3000": f":{upstream_port}",
    }.items():
        site = site.replace(old, new)
    paths = "".join(
        f"{kind}_temp_path {folder};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    # As root it would look for the group "nobody", which Debian lacks.
    user = "user root;" if os.geteuid() == 0 else ""
    (folder / "nginx.conf").write_text(
        f"{user} daemon off; master_process off; pid {folder}/pid; events {{}} http {{access_log off; {paths}\n{site}}}"
    )
    command = [
        _PROGRAMS / "sbin/nginx",
        "-p",
        folder,
        "-e",
        folder / "log",
        "-c",
        folder / "nginx.conf",
    ]
    with subprocess.Popen(command) as process:
        try:
            wait_for(lambda: is_listening(port) or process.poll() is not None, "nginx")
            assert process.poll() is None
            yield folder / "example.com.pem"
        finally:
            process.terminate()
