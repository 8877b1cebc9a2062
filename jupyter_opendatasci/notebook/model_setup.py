"""Model selection, from the first `%%agent` cell of an unconfigured kernel or from the chat's form."""

import getpass
import importlib.util
from collections.abc import Callable

from ..concurrency import run_on_caller_thread
from ..config import OpenDataSciConfig, get_config_path, save_settings
from ..errors import ConfigError, format_missing_extra
from ..messages import Question
from ..models import DEFAULT_MODEL, LOCAL_MODEL, is_configured
from ..redaction import redact
from .frontend.client import is_interactive
from .questions import OpenQuestions
from .settings import KernelSettings

KEY, SERVER, EMBEDDED = "Anthropic key", "My own server", "Embedded model"
LOCAL_MODEL_DESCRIPTION = (
    f"{LOCAL_MODEL.name.rpartition('/')[2]} on this machine, with no key. It downloads "
    f"{LOCAL_MODEL.download_gb:g} GB once, needs {LOCAL_MODEL.memory_gb:g} GB of memory, "
    "and is slow and weak."
)
_OLLAMA_URL = "http://localhost:11434/v1"
_CHOICES_TEXT = (
    "No model is set up yet. There are three ways:\n\n"
    f"- **{KEY}:** the best answers, billed by Anthropic. Set `ANTHROPIC_API_KEY` before starting Jupyter.\n"
    f"- **{SERVER}:** Ollama, vLLM or any OpenAI-compatible server. "
    f"`%agent config provider=openai base_url={_OLLAMA_URL} model=NAME`\n"
    f"- **{EMBEDDED}:** {LOCAL_MODEL_DESCRIPTION} `%agent config provider=local`"
)
SETUP_QUESTION = Question("confirm", "setup", _CHOICES_TEXT, [KEY, SERVER, EMBEDDED, "Cancel"])
_CHOSEN_IN_CHAT = "Chosen in the chat"


def needs_setup(settings: KernelSettings) -> bool:
    return not is_configured(settings.config)


def get_model_name(config: OpenDataSciConfig) -> str:
    defaults = {"anthropic": DEFAULT_MODEL, "local": LOCAL_MODEL.name}
    return config.model or defaults.get(config.provider, config.provider)


def apply_model_choice(
    settings: KernelSettings, provider: str, model: str = "", base_url: str = "", api_key: str = ""
) -> None:
    """Use the model in this kernel, and save the choice, without `api_key`, to the config file."""
    if base_url and not base_url.startswith(("http://", "https://")):
        raise ConfigError("The address must begin with http:// or https://.")
    module, extra = ("mistralrs", "local") if provider == "local" else ("openai", "openai")
    if provider != "anthropic" and importlib.util.find_spec(module) is None:
        raise ConfigError(format_missing_extra(extra))
    # The chat's form displays the redacted `base_url`, and submits it if the user does not edit it.
    if provider == settings.config.provider and base_url in ("", redact(settings.config.base_url or "")):
        base_url = settings.config.base_url or ""
    choice = {"provider": provider, "model": model or None, "base_url": base_url or None}
    settings.update(**choice, **({"api_key": api_key} if api_key else {}))
    save_settings(choice)


async def prompt_for_model(settings: KernelSettings, questions: OpenQuestions) -> None:
    """Ask the user of the running cell to choose a model. A choice in the chat also ends the question."""
    if not is_interactive():
        raise ConfigError(_CHOICES_TEXT.replace("**", ""))

    def on_settings_changed() -> None:
        for question_id, question in questions.open.items():
            if question is SETUP_QUESTION and not needs_setup(settings):
                questions.resolve(question_id, _CHOSEN_IN_CHAT)

    disconnect = settings.changed.connect(on_settings_changed)
    try:
        choice = await questions.ask(SETUP_QUESTION)
    finally:
        disconnect()
    if choice == KEY:
        prompt = "Anthropic key (kept for this kernel only, never in the notebook): "
        if api_key := await _read_line(getpass.getpass, prompt):
            return settings.update(provider="anthropic", api_key=api_key)
    elif choice == SERVER:
        base_url = await _read_line(input, f"The server's address [{_OLLAMA_URL}]: ") or _OLLAMA_URL
        if model := await _read_line(input, "The model's name on that server: "):
            return apply_model_choice(settings, "openai", model, base_url)
    elif choice == EMBEDDED:
        return apply_model_choice(settings, "local")
    elif choice == _CHOSEN_IN_CHAT:
        return None
    raise ConfigError(
        f"No model was chosen. Run the cell again, or see `%agent config` and {get_config_path()}."
    )


async def _read_line(read: Callable[[str], str], prompt: str) -> str:
    return await run_on_caller_thread(lambda: read(prompt).strip())
