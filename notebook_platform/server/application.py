"""Puts together what the server adds to Dagster's web application."""

from starlette.middleware import Middleware
from starlette.routing import Mount, Route

from notebook_platform.dagster_compat import speedups
from notebook_platform.dagster_compat.webserver import Additions, Host
from notebook_platform.registry.project import find_project
from notebook_platform.server.api.application import build_api
from notebook_platform.server.credentials import Credentials
from notebook_platform.server.gate import API, Gate
from notebook_platform.server.healthz import HealthCheck
from notebook_platform.server.metrics import Metrics
from notebook_platform.server.settings import Settings
from notebook_platform.server.sign_in import SignIn
from notebook_platform.server.ui.policy import UiPolicy


def build_additions(host: Host) -> Additions:
    speedups.apply()
    project = find_project()
    settings = Settings(project.root)
    credentials = Credentials(project, settings)
    sign_in = SignIn(settings, credentials, host.prefix)
    health = HealthCheck(project.root, host)
    return Additions(
        middleware=[Middleware(Gate, settings, credentials, sign_in, host.prefix)],
        routes=[
            *sign_in.routes(),
            Route("/healthz", health.endpoint),
            Route("/metrics", Metrics(project.root, host.instance, health).endpoint),
            Mount(API, build_api(project.root, host.instance)),
        ],
        policy=UiPolicy(project.root, host),
    )
