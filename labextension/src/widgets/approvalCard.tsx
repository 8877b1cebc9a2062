/** The card of an approval in a cell. It has the chat view's change list, with the checkboxes. */

import { render } from "preact";
import { ChangeList } from "../chat/parts/ChangeList";
import type { ChangeRow } from "../chat/protocol";
import { selectAll, type Selected } from "../chat/selection";
import base from "../chat/style/base.css";
import changesStyle from "../chat/style/changes.css";
import turn from "../chat/style/turn.css";

export function mountApproval(
  element: HTMLElement,
  question: { text: string; changes: ChangeRow[]; warnings: string[] },
  onSelect: (selected: Selected) => void,
): void {
  function renderCard(selected: Selected): void {
    onSelect(selected);
    render(
      <div class="ods-chat">
        <style>{base + turn + changesStyle}</style>
        <p class="ods-plain">{question.text}</p>
        <ChangeList {...question} selected={selected} onSelect={renderCard} />
      </div>,
      element,
    );
  }
  renderCard(selectAll(question.changes));
}
