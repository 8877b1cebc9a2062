"""Detects conventional numbers, such as a 95% confidence level, which are not results."""

import re

# Each pattern is matched against the lowercase sentence, with the number between « and ».
_CONVENTIONS = (
    r"«(?:80|90|95|99)%»[- ]\(?(?:\w+ )?(?:confiden|ci\b|credible|prediction|interval|level|hdi|limit)",
    r"(?:confidence|ci\b|interval)[a-z (]{0,14}«(?:90|95|99)%»",
    r"(?:alpha|\u03b1|significan\w+|threshold|\bp\b|p-values?)[^«]{0,40}«(?:0?\.05|5%)»(?<!= «0\.05»)",
    r"(?:alpha|\u03b1)[ =(of]{0,5}«0?\.(?:05|01|10?)»",
    r"«(?:0?\.05|0?\.01|0?\.10?|5%|1%|10%)» (?:significance|level|threshold|cut-?off|alpha)",
    r"«1\.5[x×]?» ?[×x*]? ?(?:times )?(?:the )?(?:iqr|interquartile)",
    r"«(?:25|50|75)%» (?:quantile|quartile|percentile)|middle «50%»",
    r"(?:top|bottom|first|last|next|largest|smallest|highest|lowest|best|worst)[- ]«\d{1,2}»(?! ?[=:])",
    r"(?:top|bottom) «(?:1|5|10|20|25)%»",
    r"\b(?:step|figure|fig\.|table|option|section|part|phase|question|type|python|pandas) «\d{1,2}»",
    r"\b(?:per|out of) «(?:10|100|1,?000|10,?000|100,?000|1 million)»(?! (?:rows|records))",
    r"\b(?:per|each|every|by) «1»|«1»[- ](?:unit|standard dev|sd\b|in \d)",
    r"«\d{1,2}»-(?:fold (?:cross|cv)|day|week|month|year|hour|minute|way|sided|tailed|sample"
    r"|star|point scale)",
    r"«\d» decimal|«[23]» (?:standard dev|sigma|sd\b|\u03c3)",
    r"(?:scale|rang\w+|scaled|normali[sz]ed)[a-z ]{0,12}(?:«-?[01]»|-?[01] ?(?:to|and|-"
    r"|–) ?«(?:1|5|10|100)»)",
    r"«[01]» ?(?:to|-|–) ?(?:1|5|10|100) scale|[01] ?(?:to|-|–) ?«(?:1|5|10|100)» scale",
    r"(?:close to|near|from|than|includes?|excludes?|contains?|crosses|spans) «[01]»(?! ?(?:to|-|–))",
    r"(?:sums?|adds?|adding)(?: up)? to «(?:1|100%)»|«[01]» ?(?:=|means|for) ",
    r"«[6-9][05]»[/:][1-4][05]\b|[6-9][05][/:]«[1-4][05]»",
)
_CONVENTION_PATTERN = re.compile("|".join(_CONVENTIONS))
_PLURAL_NOUN_PATTERN = re.compile(r" (?:[a-z]+ ){0,2}[a-z]+s\b")


def is_conventional(before: str, number: str, after: str, list_lengths: frozenset[int]) -> bool:
    if _CONVENTION_PATTERN.search(f"{before[-60:]}«{number.lower()}»{after[:40]}"):
        return True
    if not (len(number) < 3 and number.isdecimal() and _PLURAL_NOUN_PATTERN.match(after)):
        return False
    # Match an inline enumeration, as in "2 columns have gaps: age and fare"
    match = re.search(r"[:(—](.+)|\b(?:are|namely) (.+)", after)
    items = re.split(r",? and |, ", (match[1] or match[2]).partition(")")[0]) if match else []
    return int(number) == len(items) > 1 or (int(number) in list_lengths and after.rstrip().endswith(":"))
