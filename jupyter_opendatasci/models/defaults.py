"""The default models, used when the `model` or `summary_model` setting is empty."""

from typing import NamedTuple


class EmbeddedModel(NamedTuple):
    name: str
    download_gb: int
    memory_gb: int
    """Peak memory at the first start. Later starts need half."""


DEFAULT_MODEL = "claude-sonnet-5-6"
SUMMARY_MODEL = "claude-haiku-5-5"
LOCAL_MODEL = EmbeddedModel("HuggingFaceTB/SmolLM3-3B", download_gb=6, memory_gb=12)
