/** The "Fix with agent" button under a cell that has just failed. */

import type { Cell, ICodeCellModel } from "@jupyterlab/cells";
import { type PanelLayout, Widget } from "@lumino/widgets";
import { hasFailed, isAgentCell } from "./document";
import { icon } from "./icon";

export const FIX_LABEL = "Fix with agent";

/** Return whether `cell` failed. Agent cells are excluded: their errors already say what to do. */
export function canFix(cell: Cell | null): cell is Cell {
  return !!cell && hasFailed(cell.model) && !isAgentCell(cell.model);
}

export function addFixButton(cell: Cell, onClick: () => void): void {
  if (cell.node.querySelector(".ods-fix")) return;
  const button = document.createElement("button");
  button.className = "ods-lab-button";
  button.append(icon.element({ tag: "span" }), FIX_LABEL);
  button.onclick = onClick;
  button.dataset.lmSuppressShortcuts = "true";
  const container = new Widget();
  container.addClass("ods-fix");
  container.node.append(button);
  (cell.layout as PanelLayout).addWidget(container);
  const outputs = (cell.model as ICodeCellModel).outputs;
  outputs.changed.connect(() => hasFailed(cell.model) || container.dispose(), container);
}
