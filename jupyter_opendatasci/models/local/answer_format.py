"""Detects an answer format in the user's prompt, and checks an answer against it."""

import re

_FORMAT_INSTRUCTION = re.compile(r"\b(?:answer|reply|respond)\b.{0,40}\bformat\b(?:.|\n(?!\n)){0,600}", re.I)
# Matches a label and its placeholder: shop=<name>, Total: {amount}, total[amount].
_FIELD = re.compile(r"""([^\s,;"'`]*\w(?:[=:] ?(?=[<{])|\[))([<{]\w[^>}]*[>}]|[\w ]+\])""")


def find_format_instruction(prompt: str) -> str:
    instruction: str = ["", *_FORMAT_INSTRUCTION.findall(prompt)][-1]
    return instruction[:1].upper() + instruction[1:]


def get_format_prefill(prompt: str, answer: str) -> str:
    """Return the first label of the format in `prompt` if `answer` omits or leaves unfilled any field."""
    fields: list[tuple[str, str]] = _FIELD.findall(find_format_instruction(prompt))
    is_complete = all(answer.count(label) > answer.count(label + slot) for label, slot in fields)
    return "" if is_complete else fields[0][0].rstrip()
