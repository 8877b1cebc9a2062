/** A Markdown tokenizer that distinguishes TeX math from currency amounts. */

import { Marked, type Token, type TokenizerExtension } from "marked";

const DISPLAY_MATH_PATTERN = /^(?:\$\$([^$]{1,5000})\$\$|\\\[([^]{1,5000}?)\\\])/;
const PAREN_MATH_PATTERN = /^\\\(([^]{1,1000}?)\\\)/;
/** Pandoc's rule: no space just inside either dollar, and no digit after the closing one. */
const DOLLAR_MATH_PATTERN = /^\$(?!\s)((?:\\.|[^$\\\n`]){1,1000})(?<!\s)\$(?!\d)/;
/** Matches plain words between double dollars, as in "rated $$ or $$$". */
const PRICE_RATING_PATTERN = /^\$\$[\s,.;:)][^\\=^_{+<>]*\$\$$/;

/** Detect false positives of Pandoc's rule in `tex`: "$5 in US$", "$HOME/$USER", "**$5** or **$**". */
function isPlainText(tex: string): boolean {
  if (/\\[a-zA-Z]/.test(tex)) return false;
  return (
    /[-–/:,(]$|\*\*/.test(tex) || (/^[\d.]/.test(tex) && /[\s/][a-zA-Z]{2}/.test(tex) && !/[=^_{]/.test(tex))
  );
}

function toMathToken(match: RegExpExecArray | null, display: boolean) {
  return match ? { type: "math", raw: match[0], text: match[1] ?? match[2], display } : undefined;
}

const blockMath: TokenizerExtension = {
  name: "math",
  level: "block",
  tokenizer(source) {
    const match = DISPLAY_MATH_PATTERN.exec(source);
    return match && /^ *(\n|$)/.test(source.slice(match[0].length)) ? toMathToken(match, true) : undefined;
  },
};

const inlineMath: TokenizerExtension = {
  name: "math",
  level: "inline",
  start: (source) => /\$|\\[([]/.exec(source)?.index,
  tokenizer(source, previousTokens) {
    if (source[0] !== "$" && source[0] !== "\\") return;
    const followsWord = /[a-zA-Z\d$]/.test(previousTokens.at(-1)?.raw.at(-1) ?? "");
    const dollarMatch = followsWord ? null : DOLLAR_MATH_PATTERN.exec(source);
    const display = DISPLAY_MATH_PATTERN.exec(source);
    return (
      (display && !PRICE_RATING_PATTERN.test(display[0]) ? toMathToken(display, true) : undefined) ??
      toMathToken(PAREN_MATH_PATTERN.exec(source), false) ??
      (dollarMatch && !isPlainText(dollarMatch[1]) ? toMathToken(dollarMatch, false) : undefined)
    );
  },
};

const markdown = new Marked({
  extensions: [blockMath, inlineMath],
  tokenizer: {
    // A single tilde usually means "approximately" and not strikethrough: "~5% to ~7%".
    del: (source) => (source.startsWith("~~") ? false : undefined),
    // Treat HTML tags as text, so that their content is still parsed as Markdown.
    html: () => undefined,
    tag: () => undefined,
  },
});

export function tokenizeMarkdown(text: string): Token[] {
  return markdown.lexer(text);
}

/** Split `text` so that odd indexes hold occurrences of `numbers` that are not part of a longer number. */
export function splitAtNumbers(text: string, numbers: string[]): string[] {
  if (!numbers.length) return [text];
  const alternatives = numbers
    .toSorted((a, b) => b.length - a.length)
    .map((number) => number.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return text.split(new RegExp(`(?<![\\w.,])(${alternatives.join("|")})(?!\\d|[.,]\\d)`));
}
