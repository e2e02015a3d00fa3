"""`python -m notebook_platform.server.code` takes the options of `dagster code-server start`."""

from notebook_platform.dagster_compat.code_server import run_code_server

if __name__ == "__main__":
    run_code_server()
