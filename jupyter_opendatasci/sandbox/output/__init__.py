"""Captures and limits the output of a step, in the sandbox and in the kernel."""
