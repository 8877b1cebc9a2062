/** The anywidget that shows a question's choices under a running cell. */

import style from "../../style/buttons.css";
import type { ChangeRow } from "../chat/protocol";
import { describeSelection } from "../chat/selection";
import { mountApproval } from "./approvalCard";

interface Model {
  get(name: "text"): string;
  get(name: "choices" | "warnings"): string[];
  get(name: "changes"): ChangeRow[];
  get(name: "accepts_text"): boolean;
  send(message: object): void;
}

type Elements = HTMLElementTagNameMap;

const FOCUS_OFFSETS: Record<string, number> = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

function createElement<K extends keyof Elements>(tag: K, properties: Partial<Elements[K]> = {}): Elements[K] {
  return Object.assign(document.createElement(tag), properties);
}

// Sent here and not in `render`, because JupyterLab renders no view for a cell outside the viewport.
function initialize({ model }: { model: Model }): void {
  model.send({ type: "ready" });
}

function render({ model, el }: { model: Model; el: HTMLElement }): void {
  const group = createElement("fieldset", { className: "ods-buttons", ariaLabel: model.get("text") });
  const submitAnswer = (text: string) => {
    // The buttons are about to be removed, so move the keyboard focus to the cell.
    el.closest<HTMLElement>(".jp-Cell")?.focus({ preventScroll: true });
    group.disabled = true;
    model.send({ type: "answer", answer: text });
  };

  const createButton = (choice: string) =>
    createElement("button", { type: "button", textContent: choice, onclick: () => submitAnswer(choice) });
  const buttons = model.get("choices").map(createButton);
  if (!model.get("accepts_text")) buttons[0]?.classList.add("ods-primary");
  group.append(...buttons);

  if (model.get("accepts_text")) {
    const placeholder = buttons.length ? "Or type an answer" : "Type an answer";
    const input = createElement("input", { placeholder, ariaLabel: "Your answer", maxLength: 50_000 });
    const submit = createElement("button", { textContent: "Send", className: "ods-primary", disabled: true });
    input.oninput = () => (submit.disabled = !input.value.trim());
    const form = createElement("form");
    form.onsubmit = (event) => {
      event.preventDefault();
      submitAnswer(input.value.trim());
    };
    form.append(input, submit);
    group.append(form);
  }

  const card = createElement("div");
  const changes = model.get("changes");
  if (changes.length) {
    card.className = "ods-approval";
    const question = { text: model.get("text"), changes, warnings: model.get("warnings") };
    mountApproval(card.appendChild(createElement("div")), question, (selected) => {
      const { label, answer, isEmpty } = describeSelection(model.get("choices")[0], changes, selected);
      Object.assign(buttons[0], {
        textContent: label,
        disabled: isEmpty,
        onclick: () => submitAnswer(answer),
      });
    });
  }
  card.append(group);

  // Suppress notebook shortcuts: JupyterLab checks the attribute, other hosts listen on ancestor elements.
  card.dataset.lmSuppressShortcuts = "true";
  card.onkeydown = (event) => {
    event.stopPropagation();
    const index = buttons.indexOf(event.target as HTMLButtonElement);
    if (event.key === "Escape") el.closest<HTMLElement>(".jp-Cell")?.focus();
    if (event.altKey && event.shiftKey && event.code === "KeyA") buttons[0]?.focus();
    // Shift+Enter, which runs the next cell, must not activate a button.
    if (index >= 0 && event.key === "Enter" && (event.shiftKey || event.ctrlKey || event.metaKey)) {
      event.preventDefault();
    }
    if (index >= 0 && event.key in FOCUS_OFFSETS) {
      event.preventDefault();
      buttons.at((index + FOCUS_OFFSETS[event.key]) % buttons.length)?.focus();
    }
  };
  el.append(createElement("style", { textContent: style }), card);
  // After a long output the question is outside the viewport, and the cell would only appear busy.
  requestAnimationFrame(() => {
    const isTyping = document.activeElement?.matches("input, textarea, [contenteditable=true]");
    if (!isTyping) group.scrollIntoView({ block: "nearest" });
  });
}

export default { initialize, render };
