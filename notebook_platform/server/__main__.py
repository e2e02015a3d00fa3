"""`python -m notebook_platform.server` takes the same options as `dagster-webserver`."""

import sys

from notebook_platform.base.errors import NbpError
from notebook_platform.dagster_compat.webserver import run_webserver
from notebook_platform.server.application import build_additions

if __name__ == "__main__":
    try:
        run_webserver(build_additions)
    except NbpError as error:
        sys.exit(str(error))
