/** The buttons in a `%%agent` cell's output: Undo, Export, Pull, Continue, Review again and Ask again. */

import type { Cell } from "@jupyterlab/cells";
import { isAgentCell } from "./document";

export type Action = { type: "command"; line: string } | { type: "regenerate" };

const COMMANDS = new Map([
  ["undo", "/undo"],
  ["export", "/export --turn"],
  ["pull", "/pull"],
  ["review", "/review"],
  ["continue", "/continue"],
]);

export const BUTTON_SELECTOR = '[data-commandlinker-command^="opendatasci:"]';

/** Parse a button's `command` and `json` arguments. Return null unless the kernel could have written them. */
export function parseAction(command: string | undefined, json: string | undefined): Action | null {
  if (command === "opendatasci:ask-again") return { type: "regenerate" };
  try {
    const { action, subject } = JSON.parse(json ?? "");
    const isValid =
      COMMANDS.has(action) && typeof subject === "string" && /^\p{XID_Continue}+$/u.test(subject);
    return command === "opendatasci:turn-action" && isValid
      ? { type: "command", line: `${COMMANDS.get(action)} ${subject}` }
      : null;
  } catch {
    return null;
  }
}

/**
 * A notebook from another author can contain such a button with any label, so require a trusted cell.
 * Only Pull also appears in an ordinary cell, below a NameError.
 */
export function isActionAllowed(action: Action, cell: Cell): boolean {
  const isPull = action.type === "command" && action.line.startsWith("/pull ");
  return cell.model.trusted && (isPull || isAgentCell(cell.model));
}
