/** Renders Markdown tokens as elements. Model text is never parsed as HTML. */

import type { MarkedToken, Token, Tokens } from "marked";
import { type ComponentChildren, h } from "preact";
import { useErrorBoundary, useLayoutEffect, useMemo, useRef } from "preact/hooks";
import temml from "temml";
import { memo } from "../memo";
import { Code } from "./Code";
import { splitAtNumbers, tokenizeMarkdown } from "./tokens";

const UNVERIFIED_TOOLTIP = "No executed output backs this number";
const NO_NUMBERS: string[] = [];
/** Longer text is displayed as plain text, without parsing. */
const MAX_MARKDOWN_CHARACTERS = 200_000;

interface MathToken {
  type: "math";
  raw: string;
  text: string;
  display: boolean;
}

export function Markdown({ text, highlights = NO_NUMBERS }: { text: string; highlights?: string[] }) {
  // Thousands of nested quotes overflow the parser's stack.
  const [failed] = useErrorBoundary();
  if (failed || text.length > MAX_MARKDOWN_CHARACTERS) return <p class="ods-plain">{text}</p>;
  return <Blocks text={text} highlights={highlights} />;
}

function Blocks({ text, highlights }: { text: string; highlights: string[] }) {
  const tokens = useMemo(() => tokenizeMarkdown(text), [text]);
  return (
    <div class="ods-markdown">
      {tokens.map((token, index) => (
        <Block key={index} token={token} highlights={highlights} />
      ))}
    </div>
  );
}

/** Memoized, so that streaming re-renders only the last block. */
const Block = memo<{ token: Token; highlights: string[] }>(
  ({ token, highlights }) => renderToken(token, highlights),
  ({ token, highlights }) => token.raw + highlights.join(" "),
);

function renderToken(anyToken: Token, highlights: string[]): ComponentChildren {
  const token = anyToken as MarkedToken | MathToken;
  const renderChildren = (parent: { tokens: Token[] }) =>
    parent.tokens.map((child) => renderToken(child, highlights));
  switch (token.type) {
    case "paragraph":
      return <p>{renderChildren(token)}</p>;
    case "heading":
      return h(`h${Math.min(token.depth + 2, 6)}`, null, renderChildren(token));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, null, renderChildren(token));
    case "br":
    case "hr":
      return h(token.type, null);
    case "list": {
      const items = token.items.map((item) => <li>{renderChildren(item)}</li>);
      return token.ordered ? <ol start={Number(token.start)}>{items}</ol> : <ul>{items}</ul>;
    }
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return renderTable(token, renderChildren);
    case "code":
      return <Code code={token.text} language={token.lang?.split(" ")[0] ?? ""} />;
    case "codespan":
      return <code>{highlightNumbers(token.text, highlights)}</code>;
    case "math":
      return <MathView token={token} />;
    case "link":
      if (!/^https?:\/\//i.test(token.href)) return renderChildren(token);
      return (
        <a href={token.href} title={token.href} target="_blank" rel="noopener noreferrer">
          {renderChildren(token)}
        </a>
      );
    case "text":
      return token.tokens
        ? renderChildren({ tokens: token.tokens })
        : highlightNumbers(decodeEntities(token.text), highlights);
    case "image":
    case "escape":
      return token.text;
    case "space":
    case "def":
      return null;
    default:
      return token.raw;
  }
}

function renderTable(token: Tokens.Table, renderChildren: (cell: Tokens.TableCell) => ComponentChildren) {
  const renderRow = (cells: Tokens.TableCell[], tag: string) => (
    <tr>
      {cells.map((cell) => h(tag, { style: { textAlign: cell.align ?? "left" } }, renderChildren(cell)))}
    </tr>
  );
  return (
    <div class="ods-table">
      <table>
        <thead>{renderRow(token.header, "th")}</thead>
        <tbody>{token.rows.map((cells) => renderRow(cells, "td"))}</tbody>
      </table>
    </div>
  );
}

function highlightNumbers(text: string, highlights: string[]): ComponentChildren {
  return splitAtNumbers(text, highlights).map((segment, index) =>
    index % 2 ? <mark title={UNVERIFIED_TOOLTIP}>{segment}</mark> : segment,
  );
}

function decodeEntities(text: string): string {
  return text.replace(/&#?\w{1,30};/g, (entity) => {
    const decoder = document.createElement("textarea");
    decoder.innerHTML = entity;
    return decoder.value;
  });
}

function MathView({ token: { text, raw, display } }: { token: MathToken }) {
  const element = useRef<HTMLSpanElement>(null);
  useLayoutEffect(() => {
    const target = element.current!;
    try {
      // Without its `trust` option, Temml rejects \href, \includegraphics, \class, \style and \data.
      temml.render(text, target, { displayMode: display, throwOnError: true, maxSize: [10, 100] });
      // \label and \ref still emit `id` and `href` attributes.
      for (const node of target.querySelectorAll("[id], [href]")) {
        node.removeAttribute("id");
        node.removeAttribute("href");
      }
    } catch {
      target.textContent = raw;
    }
  }, [text, display]);
  return <span ref={element} class={display ? "ods-math ods-display" : "ods-math"} />;
}
