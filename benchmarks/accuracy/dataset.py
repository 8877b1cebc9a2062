"""Loads DABench questions and scores answers."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Question:
    id: int
    level: str
    table: Path
    text: str
    expected: dict[str, str]

    def is_correct(self, answer: str) -> bool:
        """Return whether `answer` matches every expected `@name[value]`, as text or as a number."""
        actual = dict(re.findall(r"@(\w+)\[(.*?)\]", answer.replace("\\_", "_")))
        return all(name in actual and _is_equal(actual[name], value) for name, value in self.expected.items())


def _is_equal(actual: str, expected: str) -> bool:
    actual, expected = (text.strip().strip("'\"") for text in (actual, expected))
    try:
        return actual == expected or math.isclose(float(actual), float(expected), abs_tol=1e-6)
    except ValueError:
        return False


def load_questions(directory: Path) -> list[Question]:
    """Load `*questions.jsonl`, `*labels.jsonl` and `*tables` from `directory`."""

    def read_rows(pattern: str) -> list[dict]:
        lines = find_path(pattern).read_text(encoding="utf-8").splitlines()
        return [json.loads(line) for line in lines if line]

    def find_path(pattern: str) -> Path:
        if (path := next(directory.glob(pattern), None)) is None:
            raise SystemExit(f"{directory} has no {pattern}.")
        return path

    labels = {row["id"]: dict(row["common_answers"]) for row in read_rows("*labels.jsonl")}
    return [
        Question(
            row["id"],
            row["level"],
            find_path("*tables").resolve() / row["file_name"],
            f"{row['question']}\n{row['constraints']}\nGive the answer in this format: {row['format']}",
            labels[row["id"]],
        )
        for row in read_rows("*questions.jsonl")
    ]
