import type { Token } from "marked";
import { expect, test } from "vitest";
import { splitAtNumbers, tokenizeMarkdown } from "./tokens";

function findTokenTexts(type: string, text: string): string[] {
  const collectTexts = (tokens: Token[]): string[] =>
    tokens.flatMap((token) => {
      const { text, tokens, items } = token as { text: string; tokens?: Token[]; items?: Token[] };
      return token.type === type ? [text] : collectTexts(tokens ?? items ?? []);
    });
  return collectTexts(tokenizeMarkdown(text));
}

test.each([
  "It costs $5 and $10.",
  "Between $5-$10, or $1.2M–$3M, or $5/$6.",
  "From 5$ to 10$, or 5$/10$.",
  "It is $20 in US$ and more in AU$.",
  "**$5** or **$**",
  "Set $HOME/$USER first.",
  "Revenue ($) and cost ($) rose.",
  "A loss of -$5 (was -$7), or $-5 and $-7.",
  "Rated $, $$ or $$$.",
  "Of the $$ restaurants, most of the $$$ ones closed.",
  "`$x$` and \\$y\\$",
  "$5,\nthen x$",
])("no math is parsed in %j", (text) => expect(findTokenTexts("math", text)).toEqual([]));

test.each([
  ["So $x^2$ grows.", ["x^2"]],
  ["It costs $5, so $p = 0.03$ and $n$th is $10.", ["p = 0.03", "n"]],
  ["$2 \\times 3$ and $2x + 1$ and $0.05$", ["2 \\times 3", "2x + 1", "0.05"]],
  ["$a_1 * b_1 * c$", ["a_1 * b_1 * c"]],
  ["\\(a_1\\) and \\[b_2\\]", ["a_1", "b_2"]],
  ["$$\na\n- b\n$$", ["\na\n- b\n"]],
  ["- With $$ x = 1 $$ inside", [" x = 1 "]],
])("math is parsed in %j", (text, expected) => expect(findTokenTexts("math", text)).toEqual(expected));

test("a single tilde is not strikethrough", () => {
  expect(findTokenTexts("del", "From ~5% to~7%, ~~wrong~~")).toEqual(["wrong"]);
});

test("HTML tags are text, and their content is parsed as Markdown", () => {
  expect(findTokenTexts("html", "<div>\n**a** <b>c</b>\n</div>")).toEqual([]);
  expect(findTokenTexts("strong", "<NA> is **missing**")).toEqual(["missing"]);
});

test("splitAtNumbers does not match inside a longer number", () => {
  expect(splitAtNumbers("5 of 15, 5.5 and (5%).", ["5", "5%"])).toEqual([
    "",
    "5",
    " of 15, 5.5 and (",
    "5%",
    ").",
  ]);
});
