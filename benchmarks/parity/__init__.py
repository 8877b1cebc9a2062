"""The differential test of the sandbox against the kernel."""
