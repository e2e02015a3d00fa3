"""Adds the Git connections that imported jobs need to platform.yaml."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from textwrap import indent

from notebook_platform.importers.report import Refusal
from notebook_platform.importers.yaml_writer import yaml_text
from notebook_platform.registry.document import Document
from notebook_platform.registry.findings import RegistryError
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.models.sources import GitConnection
from notebook_platform.registry.project import Project


@dataclass
class Connections:
    project: Project
    new: dict[str, str] = field(default_factory=dict)
    """The URL of each connection that platform.yaml lacks."""

    def name_for(self, url: str) -> str:
        """Returns the name of a repository's connection, and plans a new one if there is none."""
        known = {name: git.url for name, git in self.project.platform.git.items()} | self.new
        for name, other in known.items():
            if _repository(other) == _repository(url):
                return name
        name = stem = re.sub(r"[^\w-]+", "_", re.split(r"[/:]", _repository(url))[-1]) or "git"
        while name in known:
            name = f"{stem}_{len(known) + len(name)}"
        self.platform_text({name: url})
        self.new[name] = url
        return name

    def planned_platform(self) -> Platform:
        platform = self.project.platform
        added = {name: GitConnection.model_construct(url=url) for name, url in self.new.items()}
        return platform.model_copy(update={"git": platform.git | added})

    def platform_text(self, urls: Mapping[str, str]) -> str:
        """Returns platform.yaml's text with these connections inserted, and every line kept."""
        document = self.project.platform_file.document
        before = document.text if document else ""
        before += "\n" if before and not before.endswith("\n") else ""
        added = {name: {"url": url} for name, url in urls.items()}
        if section := re.search(r"(?m)^git:[ \t]*(?:#.*)?\n(?=(?:[ \t]*(?:#.*)?\n)*( *))", before):
            lines = indent(yaml_text(added), section[1] or "  ")
            after = before[: section.end()] + lines + before[section.end() :]
        else:
            after = before + yaml_text({"git": added})
        data = (document.data if document else None) or {}
        with suppress(RegistryError):
            check = Document("platform.yaml", after)
            if not check.problems and check.data == data | {"git": (data.get("git") or {}) | added}:
                return after
        raise Refusal(
            "It needs a Git connection, and the layout of platform.yaml leaves no safe place to "
            f"insert one. Add one with the url {', '.join(urls.values())}, and import again."
        )


def _repository(url: str) -> str:
    return url.rstrip("/").removesuffix(".git")
