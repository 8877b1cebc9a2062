/** The view's state, and the reducer that applies the controller's messages to it. */

import type * as protocol from "./protocol";

export interface Turn {
  id: string;
  state: string;
  parts: protocol.Part[];
  statusText: string;
  /** The start of the running step, on the `performance.now()` clock. */
  startTime: number;
}

/** A command result and the id of the turn that was last when it arrived. */
export type AnchoredResult = protocol.CommandResult & { afterTurnId: string | undefined };

export interface State {
  status: protocol.Status | null;
  turns: Turn[];
  results: AnchoredResult[];
  commands: protocol.CommandHelp[];
  localModel: string;
  /** The text for screen readers: state changes and questions, never individual tokens. */
  announcement: string;
}

export const INITIAL_STATE: State = {
  status: null,
  turns: [],
  results: [],
  commands: [],
  localModel: "",
  announcement: "",
};

export function reduce(state: State, message: protocol.ServerMessage): State {
  switch (message.type) {
    case "init":
      return { ...state, commands: message.commands, localModel: message.local_model };
    case "update":
      return applyUpdate(state, message);
    case "command_result":
      return addCommandResult(state, message);
    default:
      return state;
  }
}

export function getOpenQuestions({
  turns,
  status,
}: Pick<State, "turns" | "status">): protocol.QuestionPart[] {
  const pausedParts = turns.filter((turn) => turn.state === "paused").flatMap((turn) => turn.parts);
  return [...pausedParts.filter((part) => part.type === "question"), ...(status?.questions ?? [])];
}

function applyUpdate(state: State, update: protocol.Update): State {
  const status = update.status ?? state.status;
  const turnsById = new Map(state.turns.map((turn) => [turn.id, turn]));
  let announcement = state.announcement;
  for (const patch of update.patches) {
    const previous = turnsById.get(patch.id);
    const current = applyPatch(previous, patch);
    turnsById.set(patch.id, current);
    if (current.state === "running" && previous?.state !== "running") announcement = "The agent is working.";
    else if (previous && previous.state !== current.state) announcement = describeOutcome(current);
  }
  const turnIds = update.turn_ids ?? state.turns.map((turn) => turn.id);
  const turns = turnIds.flatMap((id) => turnsById.get(id) ?? []);

  const previousIds = new Set(getOpenQuestions(state).map((question) => question.id));
  const newQuestion = getOpenQuestions({ turns, status }).find((question) => !previousIds.has(question.id));
  if (newQuestion) announcement = `Question: ${newQuestion.text} ${newQuestion.choices.join(", ")}`;

  const results = status?.thread === state.status?.thread ? reanchorResults(state.results, turnIds) : [];
  return { ...state, status, turns, announcement, results };
}

function applyPatch(turn: Turn | undefined, patch: protocol.Patch): Turn {
  const parts = turn?.parts.slice(0, patch.prefix_length) ?? [];
  const last = parts.at(-1);
  if (patch.appended_text && last && "text" in last)
    parts[parts.length - 1] = { ...last, text: last.text + patch.appended_text };
  return {
    id: patch.id,
    state: patch.state,
    parts: [...parts, ...patch.parts],
    statusText: patch.status_text,
    startTime: performance.now() - patch.elapsed_seconds * 1000,
  };
}

function describeOutcome(turn: Turn): string {
  if (turn.state === "done")
    return `Answer: ${turn.parts.findLast((part) => part.type === "text")?.text ?? ""}`;
  if (turn.state === "failed")
    return `Error: ${turn.parts.find((part) => part.type === "error")?.text ?? ""}`;
  return `The turn is ${turn.state}.`;
}

function reanchorResults(results: AnchoredResult[], turnIds: string[]): AnchoredResult[] {
  const isAnchored = ({ afterTurnId }: AnchoredResult) => !afterTurnId || turnIds.includes(afterTurnId);
  return results.map((result) => (isAnchored(result) ? result : { ...result, afterTurnId: turnIds.at(-1) }));
}

function addCommandResult(state: State, result: protocol.CommandResult): State {
  const results = state.results.filter(({ id }) => id !== result.id);
  if (result.text || result.state === "running")
    results.push({ ...result, afterTurnId: state.turns.at(-1)?.id });
  return { ...state, results, announcement: result.text || state.announcement };
}
