"""`python -m notebook_platform.server` takes the same options as `dagster-webserver`."""

from starlette.middleware import Middleware

from notebook_platform.dagster_compat.webserver import Additions, run_webserver
from notebook_platform.server.addresses import Addresses
from notebook_platform.server.gate import NOTEBOOK_HEADERS, Gate, check_graphql

if __name__ == "__main__":
    run_webserver(
        Additions(
            middleware=[Middleware(Gate, Addresses())],
            check_graphql=check_graphql,
            notebook_headers=NOTEBOOK_HEADERS,
        )
    )
