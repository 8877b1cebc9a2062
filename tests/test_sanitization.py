import pytest

from jupyter_opendatasci.sanitization import (
    UNBACKED_TOOLTIP,
    render_markdown,
    sanitize_html,
    sanitize_markdown,
)


@pytest.mark.parametrize(
    "html",
    [
        "<script>evil()</script>",
        "<img src='http://127.0.0.1/evil.png' onerror='evil()'>",
        "<img src='data:image/svg+xml;base64,evil'>",
        "<a href='javascript:evil()' data-commandlinker-command='evil'>x</a>",
        "<div style='background:url(evil);position:fixed' class='evil'>x</div>",
        "<style>@import 'evil';</style><iframe src='evil'></iframe>",
    ],
)
def test_sanitize_html_removes_scripts_and_remote_resources(html):
    assert "evil" not in sanitize_html(html)


def test_sanitize_html_preserves_table_styling():
    row = '<tr><th colspan="2" style="color:red">a &lt; b</th></tr>'
    table = f'<table class="dataframe"><tbody>{row}</tbody></table>'
    assert sanitize_html(table) == table


def test_render_markdown_emits_no_remote_resource():
    html = render_markdown(r"![alt](http://127.0.0.1/x.png) <img src=x> [a](javascript:x) $\href{x}{y}$")
    assert "<img" not in html and "<a" not in html and r"\(" not in html


def test_prices_are_not_parsed_as_maths():
    html = render_markdown("From $5 to $10, with $x^2$ growth")
    assert html == "<p>From <span>$</span>5 to <span>$</span>10, with \\(x^2\\) growth</p>\n"


def test_only_exact_number_is_marked():
    assert render_markdown("**4.5** of 14.5 and 4.55", marked=["4.5"]).count(UNBACKED_TOOLTIP) == 1


def test_sanitize_markdown_escapes_images_and_preserves_code_and_maths():
    assert sanitize_markdown("![a](b) <img src=c>") == r"!\[a](b) &lt;img src=c>"
    assert sanitize_markdown("`a<b` and $x^2$") == "`a<b` and $x^2$"
    assert sanitize_markdown("$5 or $10") == r"<span>\$</span>5 or <span>\$</span>10"
