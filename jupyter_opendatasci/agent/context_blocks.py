"""Formats and parses the tagged context blocks that precede the prompt in a turn's first message."""

import re
from collections.abc import Mapping, Sequence

from ..formatting import find_identifiers
from ..messages import Message

_MENTION_PATTERN = re.compile(r"""(?<![\w@])@(?:"([^"\n]+)"|([\w./~-]*\w))(?!\[)""")
_BLOCK_PATTERN = re.compile(r"<(\w+)>\n.*?\n</\1>\n\n", re.S)
_TRANSIENT_TAGS = ("files", "note")
_EMPTY_CONTENT = "(none)"


def find_mentions(text: str) -> list[str]:
    """Return the names that `text` mentions as `@name` or `@"a name"`."""
    return list(dict.fromkeys(quoted or bare for quoted, bare in _MENTION_PATTERN.findall(text)))


def find_referenced_names(text: str) -> list[str]:
    """Return up to 200 names that `text` may refer to, mentions first."""
    return list(dict.fromkeys([*find_mentions(text), *find_identifiers(text)]))[:200]


def build_first_message(
    text: str, state: Mapping[str, str], transient: Mapping[str, str], history: Sequence[Message]
) -> Message:
    """Prefix `text` with the `state` blocks that changed since `history`, and all `transient` blocks."""
    prompts = [message.content for message in reversed(history) if message.role == "user"]
    blocks = []
    for tag, content in state.items():
        last = next((message for message in prompts if f"<{tag}>\n" in message), None)
        block = _format_block(tag, content or _EMPTY_CONTENT)
        if block not in last if last else content:
            blocks.append(block)
    blocks += [_format_block(tag, content) for tag, content in transient.items() if content]
    return Message("user", "\n\n".join([*blocks, text]))


def find_missing_blocks(original: Sequence[Message], retained: Sequence[Message]) -> str:
    """Return the latest state blocks in `original` whose tags are absent from `retained`."""
    latest, present = _parse_state_blocks(original), _parse_state_blocks(retained)
    return "".join(block for tag, block in latest.items() if tag not in present).strip()


def _parse_state_blocks(messages: Sequence[Message]) -> dict[str, str]:
    blocks = {}
    for message in messages:
        start = 0
        while message.role == "user" and (block := _BLOCK_PATTERN.match(message.content, start)):
            blocks[block[1]], start = block[0], block.end()
    return {tag: block for tag, block in blocks.items() if tag not in _TRANSIENT_TAGS}


def _format_block(tag: str, content: str) -> str:
    escaped = content.replace(f"</{tag}>", f"<\\/{tag}>")
    return f"<{tag}>\n{escaped}\n</{tag}>"
