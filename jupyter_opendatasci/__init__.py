"""The implementation. Public names are in the `opendatasci` package."""
