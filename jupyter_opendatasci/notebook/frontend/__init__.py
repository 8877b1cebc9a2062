"""Requests to JupyterLab and reads of the saved notebook file."""
