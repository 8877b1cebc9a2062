import { expect, test } from "vitest";
import fixtures from "../../../tests/notebook/chat/protocol/server_messages.json";
import { INITIAL_STATE, getOpenQuestions, reduce } from "./state";
import type { ServerMessage } from "./protocol";

const messages = fixtures as ServerMessage[];
const applyMessages = (count: number) => messages.slice(0, count).reduce(reduce, INITIAL_STATE);
const buildReorder = (turnIds: string[]): ServerMessage => ({
  type: "update",
  status: null,
  turn_ids: turnIds,
  patches: [],
});

test("patches retain, extend and replace parts", () => {
  const [turn] = applyMessages(messages.length).turns;
  const texts = turn.parts.map((part) => ("text" in part ? part.text : part.type));
  expect(texts).toEqual([
    "Clean @df",
    "Look first.",
    "step",
    "Checking 5.",
    "Dropped 1 row.",
    "decision",
    "changes",
    "footer",
  ]);
});

test("a question is open only while its turn is paused", () => {
  expect([3, 4, 5].map((count) => getOpenQuestions(applyMessages(count)).length)).toEqual([0, 1, 0]);
});

test("a command result survives the removal of its turn, but not a thread switch", () => {
  const state = applyMessages(messages.length);
  expect(reduce(state, buildReorder(["t1"])).results).toMatchObject([{ afterTurnId: "t1" }]);
  const status = { ...state.status!, thread: "other" };
  expect(reduce(state, { type: "update", status, turn_ids: [], patches: [] }).results).toEqual([]);
});
