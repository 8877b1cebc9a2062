"""The export of threads to notebook cells and files."""
