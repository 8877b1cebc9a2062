"""Creates one virtual environment per product with uv, and reuses it in later runs."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PYTHON_VERSION = "3.12"
"""The Python version for the peers. open-data-sci supports no other."""
OFFLINE_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    **{
        f"LITELLM_LOCAL_{name}": "True"
        for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS")
    },
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
}
"""Disables the peers' telemetry and downloads."""


@dataclass
class Environment:
    directory: Path
    package: str

    @property
    def python(self) -> Path:
        return self.directory / "bin" / "python"

    @property
    def site_packages(self) -> Path:
        return next(self.directory.glob("lib/python*/site-packages"))

    @property
    def title(self) -> str:
        dist_info = next(self.site_packages.glob(f"{self.package.replace('-', '_')}-*.dist-info"), None)
        return f"{self.package} {dist_info.stem.partition('-')[2]}" if dist_info else self.package

    @property
    def size(self) -> int:
        """The installed size in bytes, excluding bytecode, which depends on what has been imported."""
        files = (path for path in self.site_packages.rglob("*") if path.suffix != ".pyc" and path.is_file())
        return sum(path.stat().st_size for path in files)


def install_package(directory: Path, package: str, python: str, *requirements: str) -> Environment:
    environment = Environment(directory, package)
    if not environment.python.exists():
        subprocess.run(["uv", "venv", "--quiet", "--python", python, directory], check=True)
    command = ["nice", "uv", "pip", "install", "--quiet", "--python", environment.python]
    subprocess.run([*command, *(requirements or ("--upgrade-package", package, package))], check=True)
    return environment


def install_checkout(directory: Path) -> Environment:
    """Install the dependencies and copy the packages, since building a wheel would rebuild the front end."""
    requirements = ("-r", str(CHECKOUT / "pyproject.toml"))
    environment = install_package(directory, "jupyter-opendatasci", sys.executable, *requirements)
    for part in ("jupyter_opendatasci", "opendatasci", "labextension/dist"):
        target = environment.site_packages / part
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(CHECKOUT / part, target, ignore=shutil.ignore_patterns("__pycache__"))
    return environment
