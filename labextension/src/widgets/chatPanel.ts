/** The inline panel: the chat view as an anywidget. `notebook/chat/loader.js` fetches and runs it. */

import { mountChat } from "../chat";

interface Model {
  send(message: object): void;
  on(event: string, listener: (message: unknown) => void): void;
  off(event: string, listener: (message: unknown) => void): void;
}

function render({ model, el }: { model: Model; el: HTMLElement }): () => void {
  el.style.cssText =
    "height: 520px; min-height: 240px; overflow: hidden; resize: vertical; border-radius: 4px; " +
    "border: 1px solid var(--jp-border-color2, #8886)";
  // Suppress notebook shortcuts: JupyterLab checks the attribute, other hosts listen on ancestor elements.
  el.dataset.lmSuppressShortcuts = "true";
  el.addEventListener("keydown", (event) => event.stopPropagation());

  const chat = mountChat(el, {
    send: (message) => model.send(message),
    on(listener) {
      model.on("msg:custom", listener);
      return () => model.off("msg:custom", listener);
    },
  });
  return chat.dispose;
}

export default { render };
