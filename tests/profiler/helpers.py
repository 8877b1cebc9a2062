import pandas as pd

from jupyter_opendatasci.profiler.dispatch import profile_path


def profile_and_read(path, content=None, encoding="utf-8"):
    """Profile `path`, evaluate the read expression, and check that the frame matches the profile."""
    if content is not None:
        path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    profile = profile_path(str(path))
    frame = eval(profile.read, {"pd": pd})
    assert [(c.name, c.dtype) for c in profile.columns] == [(str(n), str(t)) for n, t in frame.dtypes.items()]
    assert profile.rows_estimated or profile.rows == len(frame)
    return profile, frame


def get_cells(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


def has_warning(profile, substring):
    return any(substring in warning for warning in profile.warnings)
