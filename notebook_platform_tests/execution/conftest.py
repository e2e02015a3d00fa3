import pytest

from notebook_platform.execution.processes.warm_kernels import warm_kernels


@pytest.fixture(scope="module")
def warm():
    with warm_kernels():
        yield
