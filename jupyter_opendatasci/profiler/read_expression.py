"""Builds and evaluates the pandas expression that reads a file."""

import keyword
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd


class Code(str):
    """Trusted source code. `format_literal` quotes every other string."""


def format_literal(value: object) -> str:
    if isinstance(value, Code):
        return str(value)
    if isinstance(value, str):
        text = repr(str(value))
        return text if '"' in value or "'" in value else f'"{text[1:-1]}"'
    if isinstance(value, list):
        return f"[{', '.join(map(format_literal, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{format_literal(k)}: {format_literal(v)}' for k, v in value.items())}}}"
    if value is None or isinstance(value, int | float):
        return str(value)
    text = format_literal(str(value))
    return f"pd.Timestamp({text})" if hasattr(value, "year") else text  # An Excel header can be a date.


def evaluate_code(code: str, **names: object) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return eval(code, {"pd": pd, "__builtins__": {"str": str, "object": object}, **names})


@dataclass(frozen=True)
class Conversion:
    """The source code that wraps a column, such as `pd.to_numeric(` and `)`."""

    prefix: str = ""
    suffix: str = ""

    def compose(self, outer: Conversion) -> Conversion:
        return Conversion(outer.prefix + self.prefix, self.suffix + outer.suffix)

    def format_code(self, frame: str, name: Hashable) -> str:
        return f"{self.prefix}{frame}[{format_literal(name)}]{self.suffix}"


@dataclass(frozen=True)
class ReadExpression:
    function: str
    path: str
    options: Mapping[str, object] = field(default_factory=dict)
    prefix: str = ""
    suffix: str = ""
    source: Any = None
    """A sample buffer or an open workbook that `evaluate` reads instead of `path`."""

    def with_options(self, **options: object) -> ReadExpression:
        return replace(self, options={**self.options, **options})

    def with_suffix(self, code: str) -> ReadExpression:
        return replace(self, suffix=self.suffix + code)

    def with_conversions(self, conversions: Mapping[Hashable, Conversion]) -> ReadExpression:
        arguments, dict_items, methods = [], [], ""
        for name, conversion in conversions.items():
            function = f"lambda d: {conversion.format_code('d', name)}"
            if not isinstance(name, str) or name == "self":  # `assign` cannot take these names.
                label = format_literal(name)
                methods += f".assign(_converted={function}).drop(columns=[{label}])"
                methods += f'.rename(columns={{"_converted": {label}}})'
            elif name.isidentifier() and name.isascii() and not keyword.iskeyword(name):
                arguments.append(f"{name}={function}")
            else:
                dict_items.append(f"{format_literal(name)}: {function}")
        if dict_items:
            arguments.append("**{" + ", ".join(dict_items) + "}")
        return self.with_suffix((f".assign({', '.join(arguments)})" if arguments else "") + methods)

    def format_code(self, source: str | None = None) -> str:
        options = "".join(f", {name}={format_literal(value)}" for name, value in self.options.items())
        return f"{self.prefix}pd.{self.function}({source or format_literal(self.path)}{options}){self.suffix}"

    def evaluate(self) -> Any:
        if self.source is None:
            return evaluate_code(self.format_code())
        if hasattr(self.source, "seek"):
            self.source.seek(0)
        return evaluate_code(self.format_code("source"), source=self.source)
