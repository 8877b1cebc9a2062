"""A harness that mounts the built chat view on an empty page and delivers server messages to it."""

import sys
from pathlib import Path

import msgspec

import jupyter_opendatasci
from jupyter_opendatasci.notebook.chat import protocol
from jupyter_opendatasci.notebook.chat.rendering import render_turn

BUNDLE = Path(jupyter_opendatasci.__file__).parent / "notebook" / "static" / "widget.js"
THEMES = Path(sys.prefix, "share/jupyter/lab/themes/@jupyterlab")
COMMANDS = [
    protocol.CommandHelp(usage.split()[0], usage, "What it does") for usage in ("clear", "cost", "pull NAME")
]
_LOAD_BUNDLE = """async (source) => {
    const url = URL.createObjectURL(new Blob([source], {type: "text/javascript"}));
    window.widget = (await import(url)).default;
}"""
_MOUNT_VIEW = """(width) => {
    window.unmount?.();
    const listeners = new Set();
    window.sent = [];
    window.deliver = (message) => {
        [...listeners].forEach((listener) => listener(message));
        return new Promise((resolve) => setTimeout(resolve));
    };
    const model = {
        send: (message) => sent.push(message),
        on: (_, listener) => listeners.add(listener),
        off: (_, listener) => listeners.delete(listener),
    };
    const el = document.createElement("div");
    document.querySelector("main").replaceChildren(el);
    window.unmount = widget.render({model, el});
    el.style.width = `${width}px`;
}"""
_FIND_LOW_CONTRAST = """(chat) => {
    const context = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const getLuminance = (colors) => {
        for (const color of ["white", ...colors]) {
            context.fillStyle = color;
            context.fillRect(0, 0, 1, 1);
        }
        const [r, g, b] = [...context.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
            .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const getBackgrounds = (e) =>
        (e ? [...getBackgrounds(e.parentElement), getComputedStyle(e).backgroundColor] : []);
    const texts = [...chat.querySelectorAll("*")]
        .filter((e) => e.checkVisibility() && !e.closest(":disabled"))
        .filter((e) => e.placeholder || [...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim()));
    if (!texts.length) return ["no text at all"];
    return texts.flatMap((e) => {
        const foreground = getComputedStyle(e, e.placeholder ? "::placeholder" : null).color;
        const [a, b] = [getLuminance(getBackgrounds(e)), getLuminance([...getBackgrounds(e), foreground])];
        const ratio = Math.max(a, b) / Math.min(a, b);
        return ratio < 4.5 ? [`${ratio.toFixed(2)}: ${e.outerHTML.slice(0, 80)}`] : [];
    });
}"""


def find_low_contrast_text(chat):
    """Return the visible text elements of `chat` whose contrast ratio is below 4.5:1."""
    return chat.evaluate(_FIND_LOW_CONTRAST)


def build_status(**fields):
    defaults = {
        "thread": "main",
        "threads": ["main"],
        "provider": "anthropic",
        "model": "a-model",
        "base_url": "",
        "needs_setup": False,
        "cost": "$0.12",
        "storage_error": "",
        "is_busy": False,
        "queued_prompts": [],
        "questions": [],
        "earlier_turn_count": 0,
    }
    return protocol.Status(**defaults | fields)


def build_full_patch(turn):
    parts = render_turn(turn, can_undo=True, retained_names=["model"])
    return protocol.Patch(turn.id, turn.state, 0, "", parts, "", 0)


class ChatViewHarness:
    def __init__(self, page):
        self.page = page
        page.set_content("<!doctype html><style id=theme></style><body style='margin:0'><main></main>")
        page.evaluate(_LOAD_BUNDLE, BUNDLE.read_text(encoding="utf-8"))
        self.chat = page.locator(".ods-chat")
        self.log = page.get_by_role("log")
        self.message_box = page.get_by_role("textbox", name="Message")

    def open(self, width=280, theme="light"):
        """Mount the view. `theme=None` simulates a host without JupyterLab's CSS variables."""
        css = (THEMES / f"theme-{theme}-extension/index.css").read_text(encoding="utf-8") if theme else ""
        self.page.evaluate("(css) => document.querySelector('#theme').textContent = css", css)
        self.page.evaluate(_MOUNT_VIEW, width)
        self.deliver_message(protocol.Init(COMMANDS, "It downloads 6 GB once and needs 8 GB of memory."))
        return self

    def deliver_message(self, message):
        self.page.evaluate("(message) => deliver(message)", msgspec.to_builtins(message))

    def show_turns(self, *turns, **fields):
        self.deliver_message(
            protocol.Update(
                build_status(**fields),
                [turn.id for turn in turns],
                [build_full_patch(turn) for turn in turns],
            )
        )

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def expand_all(self):
        self.page.evaluate(
            "document.querySelectorAll('[aria-expanded=false]').forEach((toggle) => toggle.click())"
        )

    @property
    def sent_messages(self):
        return self.page.evaluate("sent")
