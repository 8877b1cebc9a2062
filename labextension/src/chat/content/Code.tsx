import hljs from "highlight.js/lib/core";
import json from "highlight.js/lib/languages/json";
import python from "highlight.js/lib/languages/python";
import sql from "highlight.js/lib/languages/sql";
import { useMemo, useState } from "preact/hooks";
import { IconButton } from "../Button";

const MAX_HIGHLIGHT_CHARACTERS = 50_000;
/** Control and format characters, which can make code display differently from how it executes. */
const INVISIBLE_PATTERN = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

const highlighter = hljs.newInstance();
for (const [name, language] of Object.entries({ python, sql, json }))
  highlighter.registerLanguage(name, language);

function escapeInvisible(code: string): string {
  return code.replace(
    INVISIBLE_PATTERN,
    (character) => `⟨U+${character.codePointAt(0)!.toString(16).toUpperCase()}⟩`,
  );
}

/** A code block. With `exact`, for code that needs approval, lines wrap and invisible characters show. */
export function Code({ code, language, exact }: { code: string; language: string; exact?: boolean }) {
  const content = useMemo(() => {
    const text = exact ? escapeInvisible(code) : code;
    if (text.length > MAX_HIGHLIGHT_CHARACTERS || !highlighter.getLanguage(language))
      return <code>{text}</code>;
    // highlight.js escapes its input.
    const { value } = highlighter.highlight(text, { language, ignoreIllegals: true });
    return <code dangerouslySetInnerHTML={{ __html: value }} />;
  }, [code, language, exact]);
  return (
    <div class={exact ? "ods-code ods-exact" : "ods-code"}>
      <pre>{content}</pre>
      <CopyButton text={code} label="Copy the code" />
    </div>
  );
}

export function Diff({ diff }: { diff: string }) {
  const lines = escapeInvisible(diff)
    .replace(/^--- .*\n\+\+\+ .*\n/, "")
    .replace(/\n$/, "")
    .split("\n");
  return (
    <div class="ods-code ods-exact ods-diff">
      <pre>
        {lines.map((line, index) => {
          const Tag = ({ "+": "ins", "-": "del", "@": "small" } as const)[line[0]] ?? "span";
          return <Tag key={index}>{line + "\n"}</Tag>;
        })}
      </pre>
    </div>
  );
}

export function CopyButton({ text, label }: { text: string; label: string }) {
  const [copied, setCopied] = useState(false);
  const copyText = () => {
    // `navigator.clipboard` is undefined when Jupyter is served over plain HTTP, so use `execCommand`.
    const onCopy = (event: ClipboardEvent) => {
      event.clipboardData?.setData("text/plain", text);
      event.preventDefault();
      event.stopImmediatePropagation();
    };
    window.addEventListener("copy", onCopy, true);
    setCopied(document.execCommand("copy"));
    window.removeEventListener("copy", onCopy, true);
    setTimeout(() => setCopied(false), 1500);
  };
  return <IconButton icon={copied ? "check" : "copy"} label={copied ? "Copied" : label} onClick={copyText} />;
}
