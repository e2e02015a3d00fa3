"""Jupyter's extension point for launching kernels, on a supervised and perhaps forked process."""

import signal
from typing import Any

from jupyter_client.connect import KernelConnectionInfo
from jupyter_client.provisioning.provisioner_base import KernelProvisionerBase

from notebook_platform.execution.deadline import POLL_INTERVAL
from notebook_platform.execution.processes.supervised import Placement, ProcessTree


class SupervisedProvisioner(KernelProvisionerBase):
    tree: ProcessTree | None = None

    def __init__(self, placement: Placement, may_fork: bool, **traits: Any) -> None:
        super().__init__(**traits)
        self._placement = placement
        self._may_fork = may_fork

    async def pre_launch(self, **options: Any) -> dict[str, Any]:
        assert self.parent
        self.parent.write_connection_file()
        self.connection_info = self.parent.get_connection_info()
        command = self.parent.format_kernel_cmd()
        return await super().pre_launch(cmd=command, env=dict(self._placement.env), **options)

    async def launch_kernel(self, cmd: list[str], **options: Any) -> KernelConnectionInfo:
        placement = self._placement.with_env(options["env"])
        self.tree = ProcessTree(cmd, placement, may_fork=self._may_fork)
        return self.connection_info

    @property
    def has_process(self) -> bool:
        return self.tree is not None

    async def poll(self) -> int | None:
        if self.tree:
            self.tree.wait(0)
        return self.tree.exit.status or 0 if self.tree and self.tree.exit else None

    async def wait(self) -> int | None:
        while self.tree and not self.tree.exit:
            self.tree.wait(POLL_INTERVAL)
        return await self.poll()

    async def send_signal(self, signum: int) -> None:
        if signum != signal.SIGINT:
            await self.kill()
        elif self.tree:
            self.tree.interrupt()

    async def kill(self, restart: bool = False) -> None:
        if self.tree:
            self.tree.end()

    async def terminate(self, restart: bool = False) -> None:
        await self.kill()

    async def cleanup(self, restart: bool = False) -> None:
        await self.kill()
