"""A kernel started by a custom command."""

import os

from jupyter_client.manager import KernelManager

from tests.support.kernel_client import Kernel


class CustomKernel(Kernel):
    def __init__(self, python, cwd, env):
        """`python` is the command up to and including the interpreter."""
        self._displays = {}
        self.manager = KernelManager()
        self.manager.kernel_spec.argv = [*python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self.manager.start_kernel(cwd=str(cwd), env={**os.environ, **env})
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=60)
