"""Gives a notebook `dbutils`, `dlcutils`, `display` and the magics, with no import."""

import sys
from typing import Any

from notebook_platform.runtime import probes
from notebook_platform.runtime.dbutils.dbutils import DbUtils, DlcUtils
from notebook_platform.runtime.dbutils.display import display, displayHTML
from notebook_platform.runtime.dbutils.widgets import WidgetValues
from notebook_platform.runtime.integrations.vendor_modules import VendorModules, udf
from notebook_platform.runtime.kernel.file_name import FileNameTransformer
from notebook_platform.runtime.kernel.magics import Magics
from notebook_platform.runtime.session import Session, current

_installed: DbUtils | None = None


def install(session: Session, settings: dict[str, Any] | None) -> None:
    """Adds the API to the task's global names. `notebooks.api_settings` makes `settings`."""
    global _installed
    widgets = WidgetValues(session, **settings or {})
    _installed = dbutils = DbUtils(session, widgets)
    names = {
        "dbutils": dbutils,
        "dlcutils": DlcUtils(session, widgets),
        "display": display,
        "displayHTML": displayHTML,
        "getArgument": dbutils.widgets.getArgument,
        "udf": udf,
    }
    VendorModules(names).install()
    probes.ours.update(names)
    if session.shell is None:
        vars(sys.modules["__main__"]).update(names)
    else:
        system = session.system_parameters
        session.shell.push(
            {name: system[name] for name in system if name not in session.parameters}
        )
        session.shell.push(names, interactive=False)
        Magics(session, dbutils, widgets).register()
        _add_transformers(session)


def _add_transformers(session: Session) -> None:
    ours = [probes.ProbeTransformer(), FileNameTransformer(session.path, session.shell.user_ns)]
    others = [one for one in session.shell.ast_transformers if type(one) not in map(type, ours)]
    session.shell.ast_transformers = [*ours, *others]


def utilities() -> DbUtils:
    """Returns the task's `dbutils`, whatever the notebook has done with that name."""
    if _installed is None:
        install(current(), None)
        return utilities()
    return _installed
