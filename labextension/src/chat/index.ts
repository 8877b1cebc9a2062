/** The chat view, which both the sidebar and the inline panel mount. */

import { h, render } from "preact";
import { Chat } from "./Chat";
import base from "./style/base.css";
import changes from "./style/changes.css";
import content from "./style/content.css";
import layout from "./style/layout.css";
import turn from "./style/turn.css";
import type { Channel } from "./protocol";

export type { Channel };

/** Render the chat in `element`, filling its height. */
export function mountChat(element: HTMLElement, channel: Channel): { dispose(): void } {
  render([h("style", null, base + layout + turn + content + changes), h(Chat, { channel })], element);
  return { dispose: () => render(null, element) };
}
