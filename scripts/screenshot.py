"""Take the README's screenshot, with scripted replies and real code: `python -m scripts.screenshot`."""

import os
from pathlib import Path

from tests.support.fake_server import python_reply, text_reply
from tests.support.standalone_lab import open_standalone_lab

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
DATA_CODE = """%load_ext opendatasci
import numpy as np, pandas as pd

rng = np.random.default_rng(7)
orders = pd.DataFrame({
    "id": range(5000),
    "month": rng.integers(1, 13, 5000),
    "region": rng.choice(["North", "South", "West"], 5000),
})
growth = orders.region.map({"North": 0.5, "South": 6.0, "West": -2.0})
orders["revenue"] = (rng.gamma(9, 10, 5000) + growth * orders.month).round(2)
orders = pd.concat([orders, orders.sample(212, random_state=7)], ignore_index=True)"""
COUNT_CODE = """# Count repeated rows
print(len(orders), "rows,", orders.duplicated().sum(), "repeated")
orders[orders.duplicated(keep=False)].sort_values("id").head(4)"""
TREND_CODE = """# Mean order by month
orders = orders.drop_duplicates()
_means = orders.pivot_table("revenue", "month", "region")
_means.plot(figsize=(5.4, 2.3), ylabel="mean order ($)").legend(ncols=3, frameon=False)
print(_means.loc[[1, 12]].round())"""


def main():
    os.environ["OPENDATASCI_MODEL"] = "scripted"
    namespace = {}
    exec(DATA_CODE.partition("\n")[2], namespace)
    orders = namespace["orders"]
    means = orders.drop_duplicates().pivot_table("revenue", "month", "region")
    south, west = (
        f"${means[region][1]:.0f} in January to ${means[region][12]:.0f}" for region in ("South", "West")
    )
    with open_standalone_lab(viewport={"width": 1280, "height": 800}, device_scale_factor=1.5) as lab:
        lab.model.queue_replies(
            python_reply(COUNT_CODE),
            text_reply(
                f"**{orders.duplicated().sum()} of the {len(orders):,} rows** repeat another row exactly."
            ),
            python_reply(TREND_CODE),
            text_reply(
                f"**South.** Its mean order rose from {south} in December, while West fell from {west}."
            ),
        )
        notebook = lab.open([DATA_CODE, "%%agent\nAre there duplicates in @orders?"], name="orders.ipynb")
        page = notebook.page
        notebook.run()
        notebook.run_command("application:toggle-left-area")
        notebook.send_message("Drop them. Which region is growing?")
        handle = page.locator("#jp-main-split-panel > .lm-SplitPanel-handle:visible").last
        handle.drag_to(page.locator("body"), target_position={"x": 820, "y": 400}, force=True)
        page.get_by_role("button", name="Keep mine").wait_for()
        page.get_by_role("img", name="Plot").first.wait_for()
        assert notebook.sidebar.locator("mark").count() == 0, "a number in a reply is not in the output"
        IMAGE_DIRECTORY.mkdir(exist_ok=True)
        page.screenshot(path=IMAGE_DIRECTORY / "sidebar.png")


if __name__ == "__main__":
    main()
