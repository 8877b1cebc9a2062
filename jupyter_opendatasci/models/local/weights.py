"""Downloads model weights, and caches a quantised copy that speeds up later starts."""

import importlib.metadata
import io
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash

from ...config import get_cache_directory
from ...errors import ModelError

QUANTISATION = "Q4K"
_FILE_GLOBS = ["*.safetensors", "*.json", "*.jinja", "tokenizer.model"]


def get_quantised_directory(name: str) -> Path:
    """Return the cache path for `name`, which exists only when complete and changes with local weights."""
    files = sorted(Path(name).iterdir()) if Path(name).is_absolute() else []
    stats = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
    identity = [name, stats, QUANTISATION, importlib.metadata.version("mistralrs")]
    key = xxhash.xxh3_64_hexdigest(ascii(identity).encode())
    return get_cache_directory() / "models" / "-".join([*re.findall(r"\w+", Path(name).name), key])


def fetch_weights(name: str, report: Callable[[str], None]) -> Path:
    """Return the directory of the original weights, downloading them if `name` is a hub name."""
    directory = Path(name) if Path(name).is_absolute() else _download_weights(name, report)
    if not (directory / "config.json").exists() or not any(directory.glob("*.safetensors")):
        raise ModelError(f"{name} has no config.json and .safetensors weights. Choose a model that has.")
    return directory


def _download_weights(name: str, report: Callable[[str], None]) -> Path:
    from huggingface_hub import snapshot_download
    from tqdm import tqdm  # type: ignore[import-untyped]

    class Progress(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            options.update(disable=False, file=io.StringIO(), mininterval=1)
            super().__init__(*arguments, **options)

        def display(self, *arguments: Any, **options: Any) -> None:
            if self.unit == "B" and self.n and (self.total or 0) > 1e8:
                report(f"Downloading {name}: {self.n / 1e9:.1f} of {self.total / 1e9:.1f} GB")

    report(f"Looking for {name}")
    try:
        path = snapshot_download(name, allow_patterns=_FILE_GLOBS, ignore_patterns="*/*", tqdm_class=Progress)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise ModelError(f"Cannot download {name} ({reason}). Check the name and the network.") from None
    return Path(path)


def quantise_weights(source: Path, directory: Path) -> None:
    """Write a quantised copy of `source` to `directory`. The caller must hold the lock on `directory`."""
    from mistralrs import ModelDType, Runner, Which

    partial = directory.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    # On a CPU `dtype` defaults to F32, which doubles peak memory.
    which: Any = Which.Plain(str(source), dtype=ModelDType.BF16, write_uqff=str(partial / "model.uqff"))
    Runner(which, in_situ_quant=QUANTISATION, token_source="none")
    partial.rename(directory)
