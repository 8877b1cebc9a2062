"""Builds tools from annotated functions and methods."""

import functools
import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

from ..concurrency import run_blocking
from ..errors import ConfigError
from ..messages import ToolCall
from ..models.base import ToolSpec
from .base import BaseTool, ToolError, ToolResult
from .context import TurnContext


@dataclass(frozen=True)
class ToolMetadata:
    name: str
    description: str
    acts: bool
    essential: bool


@overload
def tool[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def tool[F: Callable[..., Any]](
    *, name: str | None = None, description: str | None = None, acts: bool = True, essential: bool = True
) -> Callable[[F], F]: ...
def tool[F: Callable[..., Any]](
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    acts: bool = True,
    essential: bool = True,
) -> F | Callable[[F], F]:
    """Mark a function or method as a tool. The model receives its docstring and annotations.

    Pass `acts=False` for a tool that only reads, so that plan mode may call it. A parameter annotated
    `TurnContext` or `ToolCall` is injected by the loop.
    """

    def decorate(target: F) -> F:
        text = description or inspect.getdoc(target) or ""
        metadata = ToolMetadata(name or target.__name__, text, acts, essential)
        target._tool_metadata = metadata  # type: ignore[attr-defined]
        return target

    return decorate(function) if function else decorate


class FunctionTool(BaseTool):
    def __init__(self, function: Callable[..., Any]) -> None:
        metadata = getattr(function, "_tool_metadata", None)
        if metadata is None:
            raise ConfigError(f"{function!r} is not a tool. Decorate it with @tool.")
        self._function = function
        self.acts, self.essential = metadata.acts, metadata.essential
        unbound = getattr(function, "__func__", function)
        self._injected, self._validator, schema = _inspect_signature(unbound, unbound is not function)
        self.spec = ToolSpec(metadata.name, metadata.description, schema)

    async def call(self, call: ToolCall, context: TurnContext) -> ToolResult:
        import pydantic
        import pydantic_core

        try:
            validated = self._validator.model_validate(call.arguments)
        except pydantic.ValidationError as error:
            details = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise ToolError(f"Invalid arguments for {self.name} ({details}).") from None
        fields = self._validator.model_fields
        arguments = {info.alias: getattr(validated, key) for key, info in fields.items()}
        arguments |= {name: context if kind is TurnContext else call for name, kind in self._injected.items()}
        if inspect.iscoroutinefunction(self._function):
            value = await self._function(**arguments)
        else:
            value = await run_blocking(functools.partial(self._function, **arguments))
        if not isinstance(value, ToolResult | str):
            value = pydantic_core.to_json(value, fallback=str).decode()
        return ToolResult(value) if isinstance(value, str) else value


@functools.lru_cache(maxsize=256)
def _inspect_signature(
    function: Callable[..., Any], is_bound: bool
) -> tuple[dict[str, type], Any, dict[str, Any]]:
    """Return the injected parameters of `function`, and a validator and a JSON schema for the others."""
    import pydantic
    from pydantic.json_schema import GenerateJsonSchema

    class UntitledSchemaGenerator(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    hints = typing.get_type_hints(function, include_extras=True)
    injected: dict[str, type] = {}
    fields: dict[str, Any] = {}
    for index, parameter in enumerate(list(inspect.signature(function).parameters.values())[is_bound:]):
        kind = hints.get(parameter.name, Any)
        if kind in (TurnContext, ToolCall):
            injected[parameter.name] = kind
        elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            default = ... if parameter.default is parameter.empty else parameter.default
            # Fields use aliases, because pydantic reserves names such as `json` and `schema` for itself.
            fields[f"p{index}"] = (kind, pydantic.Field(default, alias=parameter.name))
    arguments = pydantic.create_model("Arguments", **fields)
    schema = arguments.model_json_schema(schema_generator=UntitledSchemaGenerator)
    del schema["title"]
    return injected, arguments, schema


def to_tool(candidate: BaseTool | Callable[..., Any]) -> BaseTool:
    return candidate if isinstance(candidate, BaseTool) else FunctionTool(candidate)


def collect_tools(owner: object) -> list[BaseTool]:
    """Return the `@tool` methods of `owner` in definition order, without evaluating its properties."""
    members = {name: member for cls in reversed(type(owner).__mro__) for name, member in vars(cls).items()}
    functions = {name: getattr(member, "__func__", member) for name, member in members.items()}
    return [FunctionTool(getattr(owner, n)) for n, f in functions.items() if hasattr(f, "_tool_metadata")]
