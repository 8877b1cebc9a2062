"""Sample turns in every state that the chat renders."""

import base64
import functools
import io

from jupyter_opendatasci.messages import Change, Image, Message, Output, Question, ToolCall, Usage
from jupyter_opendatasci.tools.context import compute_digest
from jupyter_opendatasci.turns import CodeStep, Decision, Turn

CODE = """import pandas as pd

# Revenue by region
totals = sales.groupby("region")["revenue"].sum().round(2)
print(f"{len(totals)} regions")
totals.to_frame()"""
TABLE = (
    '<table class="dataframe"><thead><tr><th></th><th>revenue</th><th>orders</th></tr></thead><tbody>'
    "<tr><th>East</th><td>1204.5</td><td>31</td></tr><tr><th>West</th><td>980.0</td><td>27</td></tr>"
    "</tbody></table>"
)
ANSWER = r"""## Revenue
**East** leads with 1,204.5, which is 22.9% more than `West`. Items cost $5 and $10.

| Region | Share |
|---|--:|
| East | 55% |
| West | 45% |

The mean is $\bar{x} = \frac{1}{n}\sum_i x_i$, and

$$\sigma^2 = \frac{1}{n-1}\sum_{i=1}^{n}(x_i - \bar{x})^2$$

1. See the [pandas guide](https://pandas.pydata.org/docs/).
2. Then run:

```sql
SELECT region, sum(revenue) FROM sales GROUP BY 1 -- all years
```
> Returns are not counted."""
CHANGES = [
    Change("variable", "sales", "replaced", "10,000 → 9,412 rows; date: str → datetime", needs_approval=True),
    Change("variable", "totals", "created", "Series, 2 rows"),
    Change("variable", "model", "kept", "LinearRegression", runs_code=True),
    Change("file", "clean.py", "created", "1.2 KB", runs_code=True),
    Change("variable", "old", "deleted"),
]
DIFF = (
    "--- before\n+++ after\n@@ -1,2 +1,2 @@\n import pandas as pd\n-df['Price'].mean()\n+df['price'].mean()\n"
)
QUESTIONS = [
    Question("ask", "a", "Is `03/04/2025` in March or in April?", ["March", "April"]),
    Question("apply", "b", "Apply the changes to sales?", ["Apply", "Keep mine"], changes=CHANGES[:2]),
    Question("kernel", "c", "Run this code in your kernel?", ["Allow", "Allow for this turn", "Deny"], CODE),
    Question("edit", "d", "Change this cell?", ["Accept", "Reject"], DIFF),
    Question(
        "plan", "e", "Approve this plan?", ["Approve", "Reject"], "1. **Drop** duplicates\n2. Fit a model"
    ),
]


@functools.cache
def build_plot_output():
    from matplotlib.figure import Figure

    figure, png = Figure(figsize=(5, 2.5), layout="tight"), io.BytesIO()
    figure.subplots().bar(["East", "West"], [1204.5, 980])
    figure.savefig(png, format="png")
    image = Image("image/png", base64.b64encode(png.getvalue()).decode())
    return Output("display", "<Figure size 500x250 with 1 Axes>", image=image)


def build_turn(prompt, *messages, origin="chat", **fields):
    defaults = {"state": "done", "model": "a-model", "seconds": 4.2, "usage": Usage(3100, 240, cost=0.0123)}
    return Turn.new(prompt, origin, messages=[Message("user", prompt), *messages], **defaults | fields)


def build_answered_turn(prompt, answer, **fields):
    return build_turn(prompt, Message("assistant", answer), **fields)


def build_step_messages(code, *outputs, name="run_python", call_id="c1", failed=False, **reply):
    return (
        Message("assistant", tool_calls=[ToolCall(call_id, name, {"code": code})], **reply),
        Message("tool", "what the model read", tool_call_id=call_id, outputs=list(outputs), is_error=failed),
    )


def build_analysis_turn():
    return build_turn(
        "Which region sells most?",
        *build_step_messages(
            "sales.Region", Output("error", "AttributeError: Region"), call_id="c0", failed=True
        ),
        *build_step_messages(
            CODE,
            Output("stdout", "2 regions\n"),
            Output("stderr", "FutureWarning: this will change\n"),
            Output("result", "a table", TABLE),
            build_plot_output(),
            content="I will total the revenue by region.",
            thinking_content="The column is in lower case.",
        ),
        Message("assistant", ANSWER),
        steps=[CodeStep("c0", "sales.Region", failed=True), CodeStep("c1", CODE)],
        unbacked=["22.9%"],
        changes=CHANGES,
        applied=True,
        decisions=[Decision("apply", "b", "Apply", "Apply the changes to sales?")],
        warnings=["A merge turned 10,000 rows into 31,204."],
    )


def build_ended_turns():
    question_call = ToolCall("q", "ask_user", {"question": "Which year?", "choices": ["2024", "2025"]})
    return [
        build_turn(
            "Sum one year",
            Message("assistant", tool_calls=[question_call]),
            Message("tool", "The user answered: 2025", tool_call_id="q"),
            Message("assistant", "About 40."),
            Message("user", "No output shows 40."),
            Message("assistant", "It is 42."),
            decisions=[Decision("ask", compute_digest("q", "Which year?"), "2025", "Which year?")],
            changes=CHANGES[:1],
        ),
        build_answered_turn(
            "Mean price?", "It is 7.5.", origin="cell", outdated="sales has changed.", is_unsigned=True
        ),
        build_answered_turn(
            "Drop the duplicates", "Dropped.", state="undone", changes=CHANGES[:1], applied=True
        ),
        build_turn(
            "Fit a model", state="failed", error="The model's server is overloaded. Try again in a minute."
        ),
        build_turn("Fit a larger one", state="stopped"),
    ]


def build_malicious_markup(url):
    """Return markup that tries to run a script, load from `url`, cover the page and trigger a command."""
    return rf"""<script>window.ran = 1</script><img src="{url}/img" onerror="window.ran = 1">
<style>@import "{url}/css"; body {{display: none}}</style><link rel="stylesheet" href="{url}/link">
<table background="{url}/table"><tr><td style="background: url({url}/cell)">cell</td></tr></table>
<div class="jp-Dialog" style="position: fixed; inset: 0" data-commandlinker-command="help:about">x</div>
<svg onload="window.ran = 1"><image href="{url}/svg"/></svg><iframe src="{url}/frame"></iframe>

![picture]({url}/markdown) [link](javascript:window.ran=1) &lt;img src={url}/entity&gt;
$\href{{javascript:ran=1}}{{x}}$ $\includegraphics{{{url}/tex}}$ $\style{{position:fixed}}{{x}}$
$\data{{commandlinker-command=a}}{{x}}$ $\ref{{a}}$ $$x\label{{main}}\tag{{1}}$$

```python
</code></pre><img src="{url}/code">
```"""


FIND_ACTIVE_CONTENT = """() => {
    const elements = [...document.querySelectorAll(".ods-log *, .ods-banner *")];
    const active = "script, style, link, iframe, img, image, [href], [id], [background], .jp-Dialog";
    return [
        ...(window.ran ? ["a script ran"] : []),
        ...elements.filter((e) => e.matches(active) && !e.matches("a[href^=http][target=_blank]")),
        ...elements.filter((e) => e.getAttributeNames().some((name) => name.startsWith("data-"))),
        ...elements.filter((e) => !e.matches("dialog") && getComputedStyle(e).position === "fixed"),
        ...elements.filter((e) => getComputedStyle(e).backgroundImage !== "none"),
    ].map((match) => match.outerHTML ?? match);
}"""
