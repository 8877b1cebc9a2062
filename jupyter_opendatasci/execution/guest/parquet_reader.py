"""Reads Parquet files for a diff. It runs in a new sandbox, in which no generated code has run."""

import contextlib
from collections.abc import Sequence

from ...sandbox.base import Reply
from ...serialization.blobs import create_readonly_file
from ...serialization.codec import encode


def read_tables(shell: object, max_cells: int, fds: Sequence[int]) -> Reply:
    """Reply with a file that encodes one frame for each of `fds`."""
    import pyarrow.parquet

    with contextlib.ExitStack() as stack:
        files = [pyarrow.parquet.ParquetFile(stack.enter_context(open(fd, "rb"))) for fd in fds]
        if any(file.metadata.num_rows * file.metadata.num_columns > max_cells for file in files):
            raise ValueError(f"A file has more than {max_cells} cells.")
        frames = [file.read().to_pandas(integer_object_nulls=True) for file in files]
    return Reply(None, [create_readonly_file(encode(frames))])
