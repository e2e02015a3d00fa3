"""Maps users' names to names that Dagster and file systems accept."""

import hashlib
import keyword
import re
import unicodedata

SETTINGS_SUFFIX = "_settings"
"""Ends the key of each workflow's settings resource."""

# Dagster reserves these for its own use in job and op names.
_RESERVED = frozenset(
    "context conf config meta arg_dict dict input_arg_dict output_arg_dict int str float bool "  # noqa: SIM905
    "input output type".split()
)
_SAFE = re.compile(r"[A-Za-z0-9]+(_[A-Za-z0-9]+)*")


def safe_name(name: str) -> str:
    """Returns a plain name unchanged, and any other as a slug with a digest that keeps it unique.

    The result never holds two underscores in a row, so they can join names unambiguously.
    """
    plain = _SAFE.fullmatch(name) and len(name) <= 80
    if plain and name not in _RESERVED and not keyword.iskeyword(name):
        return name
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    slug = "_".join(re.findall(r"[A-Za-z0-9]+", letters[:80])) or "x"
    # A file's name need not be UTF-8, and even a broken workflow needs a job.
    return f"{slug}_{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:6]}"


def step_key(workflow: str, task: str) -> str:
    """Returns a task's op name, which Dagster needs to be unique in the whole project."""
    return f"{safe_name(workflow)}__{safe_name(task)}"


def settings_key(workflow_name: str) -> str:
    """Returns the key of the resource that holds a workflow's run config."""
    key = safe_name(workflow_name) + SETTINGS_SUFFIX
    # Dagster needs an identifier here. No safe name has two underscores in a row, so none clashes.
    return f"workflow__{key}" if key[0].isdigit() else key
