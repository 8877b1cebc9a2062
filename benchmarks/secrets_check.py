"""Counts the errors of the redactor and the variable summary on model-labelled samples.

A sample is one line: its kind, a space and its content, with `⏎` for a newline and each secret in `⟦⟧`.
A `text` sample goes through the redactor. A `summary` sample is code whose variables are summarised.
"""

import argparse
import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from jupyter_opendatasci.redaction import redact
from jupyter_opendatasci.redaction.known import KNOWN_SECRETS
from jupyter_opendatasci.values.summary import summarize_variables

SAMPLE_DIRECTORY = Path(__file__).parent.parent / "tests" / "redaction" / "samples"
_SECRET_PATTERN = re.compile("⟦(.*?)⟧")


@dataclass
class Outcome:
    kind: str
    sample: str
    has_secret: bool
    is_correct: bool


def evaluate_samples(file_name: str) -> Iterator[Outcome]:
    """Yield each sample's outcome. A secret is missed if its first or last four characters are output."""
    for line in (SAMPLE_DIRECTORY / file_name).read_text(encoding="utf-8").splitlines():
        kind, _, sample = line.replace("⏎", "\n").partition(" ")
        secrets = _SECRET_PATTERN.findall(sample)
        content, context = _SECRET_PATTERN.sub(r"\1", sample), _SECRET_PATTERN.sub("", sample)
        output = redact(content if kind == "text" else summarize_code(content))
        KNOWN_SECRETS.clear_discovered()
        if secrets:
            fragments = [fragment for secret in secrets for fragment in (secret[:4], secret[-4:])]
            is_correct = all(output.count(fragment) <= context.count(fragment) for fragment in fragments)
        else:
            is_correct = output == content if kind == "text" else get_last_literal(content)[:25] in output
        yield Outcome(kind, line, bool(secrets), is_correct)


def summarize_code(code: str) -> str:
    variables: dict[str, Any] = {"pd": pd, "__name__": "__main__"}
    exec(code, variables)
    return summarize_variables(variables, 6_000)


def get_last_literal(code: str) -> str:
    literals = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant)]
    return str(max(literals, key=lambda node: node.col_offset).value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", default=["tuning.txt", "held_out.txt"])
    for file_name in parser.parse_args().files:
        outcomes = list(evaluate_samples(file_name))
        print(f"{file_name}: {len(outcomes)} samples")
        for kind in ("text", "summary"):
            for has_secret, error_name in ((True, "missed"), (False, "false alarms on")):
                group = [o for o in outcomes if (o.kind, o.has_secret) == (kind, has_secret)]
                errors = [outcome.sample for outcome in group if not outcome.is_correct]
                print(f"  {kind}: {error_name} {len(errors)} of {len(group)}", *errors, sep="\n    ")


if __name__ == "__main__":
    main()
