"""Converts untrusted HTML and Markdown to markup that runs no script and loads no remote resource."""

import functools
import re
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

UNBACKED_TOOLTIP = "No executed output backs this number"
_TAGS = {
    *("table", "thead", "tbody", "tfoot", "tr", "th", "td", "caption", "colgroup", "col"),
    *("div", "span", "p", "br", "hr", "pre", "code", "blockquote", "details", "summary", "img", "a"),
    *("b", "strong", "i", "em", "u", "s", "small", "sub", "sup", "ul", "ol", "li", "dl", "dt", "dd"),
    *("h1", "h2", "h3", "h4", "h5", "h6"),
}
_ATTRIBUTES = {
    "*": {"style"},
    "th": {"colspan", "rowspan"},
    "td": {"colspan", "rowspan"},
    "img": {"src", "alt"},
    "a": {"href"},
}
# None of these CSS properties accepts a URL or repositions an element.
_STYLES = {
    *("color", "background-color", "font-weight", "font-style"),
    *("text-align", "vertical-align", "white-space"),
}
_INLINE_IMAGE = re.compile(r"data:image/(?:png|jpeg|gif);base64,")
_LINK = re.compile(r"https?://", re.I)
# TeX commands that make MathJax link, style or fetch, or that define new commands.
_ACTIVE_TEX = re.compile(
    r"\\(?:href|style|class|cssId|data|require|unicode|bbox|mmlToken|let|def|\w*command|\w*environment|[()\]\[])"
)
_CODE_MATHS_OR_PRICE = re.compile(
    r"(^```.*?^```|`[^`\n]*`|\$\$.*?\$\$|\$\S(?:[^$\n]*\S)?\$(?!\d))|\\?\$(?=\d)", re.S | re.M
)


def sanitize_html(html: str) -> str:
    """Remove everything from `html` except tables, text markup, HTTP links and inline images."""
    import nh3

    def filter_attribute(tag: str, attribute: str, value: str) -> str | None:
        allowed = {"src": _INLINE_IMAGE, "href": _LINK}.get(attribute)
        return value if allowed is None or allowed.match(value) else None

    return nh3.clean(
        html,
        tags=_TAGS,
        attributes=_ATTRIBUTES,
        allowed_classes={"table": {"dataframe"}},
        attribute_filter=filter_attribute,
        url_schemes={"http", "https", "data"},
        filter_style_properties=_STYLES,
    )


def compile_number_pattern(numbers: Sequence[str]) -> re.Pattern[str]:
    """Return a pattern that matches each of `numbers`, except as part of a longer number."""
    alternatives = "|".join(re.escape(number) for number in sorted(numbers, key=len, reverse=True))
    return re.compile(rf"(?<![\w.,])({alternatives})(?!\d|[.,]\d)")


def render_markdown(text: str, marked: Sequence[str] = ()) -> str:
    """Render the Markdown `text` as HTML, leaving maths to MathJax and underlining the `marked` numbers."""
    env = {"marked": compile_number_pattern(marked) if marked else None}
    return str(_get_markdown_parser().render(text, env))


def sanitize_markdown(text: str) -> str:
    """Escape `text` for a Markdown cell, so that it loads no resource and prices are not parsed as maths."""
    # If `text` has an image or tag, escape all candidates, because renderers disagree on code spans.
    outside_code = re.sub(r"^```.*?^```|`[^`\n]*`", "", text, flags=re.S | re.M)
    if re.search(r"!\[|<[a-zA-Z]", outside_code) or re.search(r"!\[|<[a-zA-Z].*(?:src|href|url)", text, re.S):
        text = re.sub(r"<(?=[a-zA-Z/!])", "&lt;", text.replace("![", r"!\["))
    if text.count("$") < 2:
        return text
    # Jupyter parses even an escaped dollar sign as maths, unless it is in its own element.
    return _CODE_MATHS_OR_PRICE.sub(lambda match: match[1] or r"<span>\$</span>", text)


def _render_text(text: str, env: dict[str, Any]) -> str:
    pieces = env["marked"].split(text) if env["marked"] else [text]
    # MathJax does not match delimiters across elements, so a dollar sign in its own span is literal.
    pieces = [re.sub(r"[$\\]", r"<span>\g<0></span>", escape(piece, quote=False)) for piece in pieces]
    template = f'<span title="{UNBACKED_TOOLTIP}" style="text-decoration:underline wavy #d97706">{{}}</span>'
    return "".join(template.format(piece) if index % 2 else piece for index, piece in enumerate(pieces))


@functools.cache
def _get_markdown_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt
    from mdit_py_plugins.dollarmath import dollarmath_plugin

    parser = MarkdownIt("js-default").use(
        dollarmath_plugin, allow_space=False, allow_digits=False, allow_labels=False, double_inline=True
    )
    parser.validateLink = lambda url: bool(_LINK.match(url))  # type: ignore[method-assign]

    def add_rule(token_type: str, render: Any) -> None:
        parser.add_render_rule(token_type, lambda _, tokens, i, options, env: render(tokens[i].content, env))

    def create_math_renderer(before: str, after: str) -> Any:
        return lambda tex, env: (
            f"<code>{escape(tex)}</code>" if _ACTIVE_TEX.search(tex) else before + escape(tex) + after
        )

    add_rule("text", _render_text)
    add_rule("image", _render_text)
    add_rule("code_inline", lambda code, env: f"<code>{_render_text(code, env)}</code>")
    add_rule("math_inline", create_math_renderer(r"\(", r"\)"))
    add_rule("math_inline_double", create_math_renderer(r"\[", r"\]"))
    add_rule("math_block", create_math_renderer(r"<p>\[", r"\]</p>"))
    return parser
