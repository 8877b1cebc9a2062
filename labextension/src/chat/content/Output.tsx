import DOMPurify from "dompurify";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { useConnection } from "../connection";
import type { Plot, OutputPart } from "../protocol";

/** Allows only structural tags and table spans, so that output cannot load resources or run scripts. */
const SANITIZER_CONFIG = {
  ALLOWED_TAGS: (
    "table thead tbody tfoot tr th td caption div span p br hr pre code blockquote details summary " +
    "b strong i em u s small sub sup ul ol li dl dt dd h1 h2 h3 h4 h5 h6"
  ).split(" "),
  ALLOWED_ATTR: ["colspan", "rowspan"],
  ALLOW_DATA_ATTR: false,
  ALLOW_ARIA_ATTR: false,
};
// eslint-disable-next-line no-control-regex
const ANSI_ESCAPE_PATTERN = /\x1b\[[\d;?]*[A-Za-z]/g;

/** Strip ANSI escapes from `text` and apply carriage returns, so that a progress bar shows its last state. */
function normalizeTerminalText(text: string): string {
  const lines = text.replace(ANSI_ESCAPE_PATTERN, "").trimEnd().split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

export function Output({ output, turnId }: { output: OutputPart; turnId: string }) {
  if (output.plot)
    return <PlotOutput key={output.plot.key} plot={output.plot} turnId={turnId} description={output.text} />;
  return output.html ? <HtmlOutput html={output.html} /> : <TextOutput output={output} />;
}

function HtmlOutput({ html }: { html: string }) {
  const sanitized = useMemo(() => DOMPurify.sanitize(html, SANITIZER_CONFIG), [html]);
  return <div class="ods-table" dangerouslySetInnerHTML={{ __html: sanitized }} />;
}

function TextOutput({ output }: { output: OutputPart }) {
  const element = useRef<HTMLPreElement>(null);
  const isPinned = useRef(true);
  const initialText = useRef(output.text);
  useLayoutEffect(() => {
    const isStreaming = output.text !== initialText.current;
    if (isStreaming && isPinned.current) element.current!.scrollTop = element.current!.scrollHeight;
  }, [output.text]);
  return (
    <pre
      ref={element}
      class={`ods-text-output ods-${output.kind}`}
      onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
        isPinned.current = scrollHeight - scrollTop - clientHeight < 8;
      }}
    >
      {normalizeTerminalText(output.text)}
    </pre>
  );
}

/** Reserves space for `plot` and fetches the image when it approaches the viewport. */
function PlotOutput({ plot, turnId, description }: { plot: Plot; turnId: string; description: string }) {
  const connection = useConnection();
  const button = useRef<HTMLButtonElement>(null);
  const dialog = useRef<HTMLDialogElement>(null);
  const [source, setSource] = useState("");
  useEffect(() => {
    if (source) return;
    const unsubscribe = connection.on((message) => {
      if (message.type === "plot" && message.key === plot.key) {
        setSource(`data:${message.media_type};base64,${message.data}`);
      }
    });
    const observer = new IntersectionObserver(
      (entries) => {
        if (!entries.some((entry) => entry.isIntersecting)) return;
        observer.disconnect();
        connection.send({ type: "get_plot", turn_id: turnId, key: plot.key });
      },
      { root: button.current!.closest(".ods-log"), rootMargin: "400px" },
    );
    observer.observe(button.current!);
    return () => {
      unsubscribe();
      observer.disconnect();
    };
  }, [source]);

  const image = source && <img src={source} alt={`Plot: ${description}`} />;
  const size = plot.width ? { width: `${plot.width}px`, aspectRatio: `${plot.width} / ${plot.height}` } : {};
  return (
    <>
      <button
        ref={button}
        type="button"
        class="ods-plot"
        style={size}
        title="Enlarge the plot"
        onClick={() => source && dialog.current!.showModal()}
      >
        {image}
      </button>
      <dialog ref={dialog} class="ods-enlarged" aria-label="Plot" onClick={() => dialog.current!.close()}>
        {image}
      </dialog>
    </>
  );
}
