import random

import pytest

from benchmarks.number_check import evaluate_samples, measure_chance_matches
from jupyter_opendatasci.agent.number_check import find_unbacked_numbers
from jupyter_opendatasci.sanitization import compile_number_pattern


@pytest.mark.parametrize(
    ("answer", "matching", "mismatching"),
    [
        ("It is 3.46.", "3.456", "3.454"),
        ("It is 12.5%.", "0.125", "0.0125"),
        ("It is 0.25.", "25%", "25"),
        ("It is 1,234,568.", "1.234568e+06", "1234"),
        ("It is $1.2M.", "1234567", "1.2"),
        ("It is 3.2 million.", "sales_millions 3.21", "sales 3.21"),
        ("It is 45k.", "45,210", "45"),
        ("It fell by 3.2.", "-3.2", "-3.4"),
        ("It rose by 3.2.", "3.2", "-3.2"),
        ("It is −0.45.", "-0.451", "0.451"),
        ("So p < 0.001.", "2.2e-09", "p 0.02 n 0"),
        ("It is over 10,000.", "12345", "9999 250000"),
        ("It is about 40%.", "0.417", "0.47"),
        ("It has 1,000 rows.", "1000", "1012"),
        (r"It is $2.5 \times 10^{-4}$.", "0.00025", "2.5 10 4"),
        ("It was on 5 November 2012.", "2012-11-05", "2012-11-06 5"),
        ("It is `42.5`.", "42.5", "42"),
    ],
)
def test_number_is_backed_only_by_a_matching_output(answer, matching, mismatching):
    assert find_unbacked_numbers(answer, [matching], []) == []
    (number,) = find_unbacked_numbers(answer, [mismatching], [])
    assert compile_number_pattern([number]).search(answer)


@pytest.mark.parametrize(
    "answer",
    [
        "1. One\n2) Two\n## 3. Three\n### 4.1 Four",
        "```python\nx = 42\n```\n~~~\n43\n~~~",
        "Q3, R2, col_1, COVID-19, the 90th percentile, `head(20)`, sales_2024.csv",
        "See http://127.0.0.1/a.png, 10.0.0.1:8080 and [this](plots/7.png).",
        "The top 5, with a 95% confidence interval and alpha = 0.05.",
        "2 columns have gaps: age and fare.",
    ],
)
def test_non_claims_are_not_flagged(answer):
    assert find_unbacked_numbers(answer, [], []) == []


def test_prompt_number_can_be_repeated_but_not_rounded():
    assert find_unbacked_numbers("Above 65.4, or 65.", [], ["who is above 65.4?"]) == ["65"]


def test_sources_are_read_lazily():
    sources = iter(["7.5", "8.5", "9.5"])
    assert find_unbacked_numbers("No number.", sources, []) == []
    assert find_unbacked_numbers("It is 8.5.", sources, []) == []
    assert list(sources) == ["9.5"]


def test_labelled_answers_match_their_labels():
    cases = list(evaluate_samples("tuning.txt"))
    assert [flagged for _, flagged, _ in cases] == [expected for expected, _, _ in cases]


def test_large_table_rarely_backs_random_numbers():
    assert measure_chance_matches(decimals=1, trials=50) < 0.1


def test_any_rounding_of_a_printed_value_is_backed():
    generator = random.Random(1)
    for _ in range(200):
        value = generator.uniform(-1, 1) * 10 ** generator.randint(0, 8)
        written = format(value, generator.choice([",.0f", ".1f", ",.2f", ".3e", ".1%"]))
        assert find_unbacked_numbers(f"The result is {written}.", [repr(value)], []) == [], (written, value)


@pytest.mark.parametrize("fragment", ["1", "1,", "1.", "`", "[", "a-", "| 1 ", "9e999 ", "](", "- 1\n"])
def test_long_repetitive_text_is_parsed(fragment):
    text = fragment * 1000
    assert "77.7" in find_unbacked_numbers(f"It is 77.7.\n\n{text}", [text], [])
