"""Pickling from the kernel to the sandbox, and the validating codec from the sandbox to the kernel."""
