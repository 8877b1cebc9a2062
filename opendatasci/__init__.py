"""A data-science agent that lives in Jupyter. Each public name is imported when it is first used.

Editors and type checkers read the same names in `__init__.pyi`.
"""

import importlib

_EXPORTS_BY_MODULE = {
    "agent.agent": "Agent",
    "agent.base": "BaseAgent MetadataValue StreamWrapper",
    "agent.conversational": "Conversational",
    "agent.factory": "create_agent",
    "agent.guardrails": "Guardrail GuardrailError",
    "agent.invoke_result": "InvokeResult Step",
    "agent.workers": "ConcurrentWorkerAgent OnEventCallback",
    "config": "OpenDataSciConfig",
    "errors": "ConfigError ContextOverflowError ModelError OpenDataSciError SandboxError ThreadError "
    "TurnError WorkspaceError",
    "events": "AgentEvent AgentStreamEvent InputRequiredEvent",
    "messages": "Message Question ToolCall Usage",
    "models.base": "BaseChatModel Request ToolSpec",
    "notebook.magics": "load_ipython_extension unload_ipython_extension",
    "sandbox.base": "BaseSandbox BaseSandboxFactory SandboxSpec",
    "sandbox.local": "LocalSandboxFactory",
    "skills.store": "BaseSkillStore LocalSkillStore Skill SkillDomain",
    "storage.conversations": "Conversation UnknownConversationError",
    "turns": "ChatHistoryCompaction Turn",
    "storage.sessions": "BaseSessionManager LocalSessionManager",
    "storage.sql": "SqlSaver",
    "storage.base": "BaseCheckpointSaver InMemorySaver",
    "tools.base": "BaseTool ToolError ToolResult",
    "tools.context": "TurnContext",
    "tools.function": "tool",
    "workspace.base": "BaseWorkspace",
    "workspace.context_store": "BaseContextStore LocalContextStore",
    "workspace.local": "LocalWorkspace",
}
_EXPORTS = {name: (module, name) for module, names in _EXPORTS_BY_MODULE.items() for name in names.split()}
_EXPORTS["BaseOpenDataSciAgent"] = _EXPORTS["BaseAgent"]
_EXPORTS["SRTSandboxFactory"] = _EXPORTS["LocalSandboxFactory"]
__all__ = sorted(_EXPORTS)


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, attribute = _EXPORTS[name]
    return getattr(importlib.import_module(f"jupyter_opendatasci.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
