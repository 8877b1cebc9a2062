"""The `opendatasci` command."""

import argparse
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from .errors import ConfigError, OpenDataSciError, format_missing_extra


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="opendatasci", description="A data-science agent that lives in Jupyter."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("lab", help="open JupyterLab; all further arguments are JupyterLab's", add_help=False)
    run = commands.add_parser("run", help="execute a notebook in place, replaying its recorded turns")
    run.add_argument("notebook", type=Path)
    run.add_argument("--kernel", default="", help="the kernel name; by default the notebook's")
    profile = commands.add_parser("profile", help="describe a data file, and how to read it with pandas")
    profile.add_argument("file", type=Path)
    profile.add_argument("--json", action="store_true", help="print rows, columns, read and warnings as JSON")
    options, extra_arguments = parser.parse_known_args(arguments)
    if extra_arguments and options.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(extra_arguments)}")
    try:
        if options.command == "lab":
            _launch_jupyterlab(extra_arguments)
        elif options.command == "run":
            from .notebook.headless import run_notebook

            run_notebook(options.notebook, options.kernel)
        else:
            _print_profile(options.file, as_json=options.json)
    except OpenDataSciError as error:
        print(f"opendatasci: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _launch_jupyterlab(arguments: list[str]) -> None:
    if importlib.util.find_spec("jupyterlab") is None:
        raise ConfigError(format_missing_extra("lab"))
    # JupyterLab refuses to run as root by default, and root is often a container's only user.
    root_flags = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    # Emulate an activated environment, so that `!pip` and terminals use this interpreter.
    search_path = os.environ.get("PATH", os.defpath)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{search_path}"
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", *root_flags, *arguments])


def _print_profile(file: Path, *, as_json: bool) -> None:
    import asyncio

    import msgspec

    from .config import OpenDataSciConfig
    from .execution.profiling import profile_file

    profile = asyncio.run(profile_file(file, OpenDataSciConfig()))
    output = msgspec.json.format(msgspec.json.encode(profile)) if as_json else profile.describe().encode()
    sys.stdout.buffer.write(output + b"\n")
