import random
import re

from jupyter_opendatasci.formatting import truncate_middle


def test_truncate_middle_keeps_both_ends_and_counts_omitted_characters():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices("ab\n", [20, 20, rng.choice([0, 1, 9])], k=rng.randrange(400)))
        limit = rng.randrange(1, 300)
        truncated = truncate_middle(text, limit)
        if len(text) <= limit:
            assert truncated == text
            continue
        head, omitted_count, tail = re.fullmatch(
            r"(.*)\n\[… (\d+) characters left out …]\n(.*)", truncated, re.S
        ).groups()
        assert text.startswith(head) and text.endswith(tail)
        assert len(head + tail) + int(omitted_count) == len(text)
        assert limit // 2 - 2 <= len(head + tail) <= limit


def test_truncate_middle_does_not_split_numbers():
    truncated = truncate_middle("123456\n" * 100, 100)
    assert {line for line in truncated.splitlines() if "left out" not in line} == {"123456"}
