/** The content of the sidebar when no chat is available. */

import { icon } from "./icon";

export interface Placeholder {
  title: string;
  text: string;
  code?: string;
  action?: { label: string; run(): void };
}

export function renderPlaceholder({ title, text, code, action }: Placeholder): HTMLElement {
  const element = document.createElement("div");
  element.className = "ods-placeholder";
  element.role = "status";
  element.append(icon.element({ tag: "span" }));
  const appendElement = (tag: string, textContent: string) =>
    element.appendChild(Object.assign(document.createElement(tag), { textContent }));
  appendElement("h2", title);
  appendElement("p", text);
  if (code) appendElement("pre", code);
  if (action)
    Object.assign(appendElement("button", action.label), {
      className: "ods-lab-button",
      onclick: action.run,
    });
  return element;
}
