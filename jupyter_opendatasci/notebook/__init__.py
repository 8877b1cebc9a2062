"""The IPython extension and everything else that depends on a notebook frontend."""
