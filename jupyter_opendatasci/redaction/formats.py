"""Secrets that their own format identifies: vendors' keys, URLs, headers and well-known commands."""

import re
from collections.abc import Iterator

from .names import is_placeholder
from .spans import Span, strip_span

_VENDOR_KEY = re.compile(
    r"(?<![\w-])(?:sk-ant-[\w-]{8,}|sk-(?=[\w-]{0,60}\d)[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}"
    r"|(?:AKIA|ASIA)[0-9A-Z]{16}\b|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,}"
    r"|xox[abprs]-[\w-]{10,}|AIza[\w-]{35}|dapi[0-9a-f]{32}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[\w+/=\s]|\\n)*(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
)
_QUOTED = r"""(?:'[^'\n]{1,200}'|"[^"\n]{1,200}")"""
_ARGUMENT = rf"""({_QUOTED}|[^\s'"-][^\s'"]{{0,200}})"""
_OPTIONS = r"(?: [^\n|;&]{0,200}?)?"
# A pattern runs only if its lowercase keyword is in the text. Its first group is the secret.
_PATTERNS = [
    (keyword, re.compile(pattern))
    for keyword, pattern in (
        ("://", r"""://[^\s/:'"]{0,200}:(?![{$])([^\s/'"]{1,300})(?=@)"""),
        ("sig", r"""(?i)[?&](?:sig|(?:x-\w{1,8}-)?signature)=([^\s&;'"]{4,})"""),
        ("token=", r"""[?&]token=([^\s&;'"]{4,})"""),
        ("bearer ", r"\bBearer (?=[\w.~+/=-]{0,60}\d)([\w.~+/=-]{16,})"),
        (
            "authorization",
            r"""(?i)authorization['"\]]{0,2} ?[:=,] ?['"]?(?:basic|bearer|token) ([\w.~+/=-]{6,})""",
        ),
        ("cookie", r"""(?i)\bcookie['"]?: ?['"]?([\w.-]{1,60}=[^\n'"]{8,})"""),
        ("hooks.slack", r"hooks\.slack\.com/services/([\w/]{20,})"),
        ("/webhooks/", r"/api/webhooks/\d{1,30}/([\w-]{20,})"),
        ("jdbc:oracle", r"jdbc:oracle:\w{1,8}:\w{1,60}/([^\s@]{1,200})@"),
        (":5432:", r"(?m)^[\w.*-]{1,200}:5432:[\w*-]{1,100}:[\w.-]{1,100}:(\S+)$"),
        ("mysql", rf"\bmysql(?:dump|admin)?{_OPTIONS} -p{_ARGUMENT}"),
        ("sshpass", rf"\bsshpass -p ?{_ARGUMENT}"),
        (" login", rf"\b(?:docker|podman|az|oc) login{_OPTIONS} -p {_ARGUMENT}"),
        ("redis-cli", rf"\bredis-cli{_OPTIONS} -a {_ARGUMENT}"),
        ("curl", rf"""\bcurl{_OPTIONS} (?:-u|--user) ['"]?[^\s:]{{1,100}}:([^\s'"]{{1,200}})"""),
        ("login ", r"\bmachine \S{1,200}\s{1,20}login \S{1,200}\s{1,20}password (\S+)"),
        ("identified by", rf"(?i)\bidentified by ({_QUOTED})"),
        ("password '", r"(?i)\b(?:with|encrypted|login|(?:user|role) \w{1,60}) password ('[^'\n]{1,200}')"),
        ("auth", rf"(?:\bauth ?= ?|(?:Basic|Digest)Auth)\([^,()\n]{{1,100}}, ?({_QUOTED})\)"),
        (".login(", rf"\.login\([^,()\n]{{1,100}}, ?({_QUOTED})\)"),
    )
]


def find_formatted_secrets(text: str) -> Iterator[Span]:
    """Yield the spans of `text` that are secrets by their format."""
    for match in _VENDOR_KEY.finditer(text):
        yield match.span()
    lowered = text.lower()
    for keyword, pattern in _PATTERNS:
        for match in pattern.finditer(text) if keyword in lowered else ():
            start, end = strip_span(text, *match.span(1))
            if not is_placeholder(text[start:end]):
                yield start, end
