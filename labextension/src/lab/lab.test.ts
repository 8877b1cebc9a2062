import { expect, test } from "vitest";
import fixture from "../../../tests/storage/stored_turns.json";
import { parseAction } from "./outputActions";
import { describeOutputs, truncateMiddle } from "./outputs";
import { serializeToChunks } from "./chunking";
import { mergeThreads } from "./threadMetadata";

test("mergeThreads matches the kernel's merge, and is commutative and idempotent", () => {
  const result = mergeThreads(fixture.held, fixture.incoming)!;
  const idsAndPrompts = result.turns.map((entry) => [entry.id, "prompt" in entry ? entry.prompt : null]);
  expect(idsAndPrompts).toEqual(fixture.merged);
  expect(mergeThreads(fixture.incoming, fixture.held)).toEqual(result);
  expect(mergeThreads(result, fixture.incoming)).toBeNull();
});

test.each([
  ["text"],
  [[]],
  [7],
  [{ version: 2, turns: [] }],
  [{ version: 1, turns: [null] }],
  [{ turns: [] }],
])("mergeThreads rejects the invalid metadata %j", (metadata) =>
  expect(() => mergeThreads(metadata, fixture.incoming)).toThrow("were not modified"),
);

test("serializeToChunks never splits a surrogate pair", () => {
  const chunks = serializeToChunks("😀".repeat(1_200_000) + "\ud83d");
  expect(chunks).toHaveLength(3);
  expect(chunks.filter((chunk) => /\p{Surrogate}/u.test(chunk))).toEqual([]);
  expect(JSON.parse(chunks.join(""))).toBe("😀".repeat(1_200_000) + "\ufffd");
});

test("truncateMiddle drops the words that span a truncation boundary", () => {
  const key = "sk-ant-" + "k".repeat(40);
  const text = truncateMiddle(
    `start ${" ".repeat(9_970)}${key} ${"x ".repeat(50_000)}${key}${" ".repeat(9_970)} end`,
  );
  expect(text).toMatch(/^start\s+\[the middle is left out\]\s+end$/);
});

test("describeOutputs limits the output count and strips ANSI colors", async () => {
  const error = {
    output_type: "error",
    ename: "KeyError",
    evalue: "'x'",
    traceback: ["\u001b[0;31mline\u001b[0m"],
  };
  const lines = Array.from({ length: 500 }, () => ({
    output_type: "stream",
    name: "stdout",
    text: ["a", "b"],
  }));
  const outputs = await describeOutputs([...lines, error]);
  expect(outputs).toHaveLength(41);
  expect(outputs[20].text).toBe("[461 outputs are left out]");
  expect(outputs.at(-1)).toEqual({ kind: "error", text: "KeyError: 'x'\nline" });
});

test("parseAction accepts only known commands with one identifier as the subject", () => {
  const parseArguments = (args: unknown) => parseAction("opendatasci:turn-action", JSON.stringify(args));
  expect(parseArguments({ action: "pull", subject: "modèle" })).toEqual({
    type: "command",
    line: "/pull modèle",
  });
  expect(parseArguments({ action: "export", subject: "a1 notes.py" })).toBeNull();
  expect(parseArguments({ action: "config", subject: "x" })).toBeNull();
  expect(parseArguments(null)).toBeNull();
});
