import type { RefObject } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { findMention, type Completion, getCompletions } from "./completion";
import { Icon } from "./Icon";
import { useUniqueId } from "./useUniqueId";
import { Button } from "./Button";
import { useConnection, useServerMessages } from "./connection";
import type { QuestionPart, CommandHelp, Status } from "./protocol";

interface Props {
  inputRef: RefObject<HTMLTextAreaElement | null>;
  status: Status;
  commands: CommandHelp[];
  questions: QuestionPart[];
  onChooseModel(): void;
}

export function Composer({ inputRef, status, commands, questions, onChooseModel }: Props) {
  const connection = useConnection();
  const id = useUniqueId();
  const [{ text, caret }, setDraft] = useState({ text: "", caret: 0 });
  const [names, setNames] = useState<string[]>([]);
  const [selectedIndex, setSelectedIndex] = useState(0);
  const [dismissed, setDismissed] = useState(false);
  const lastSent = useRef("");
  const listRef = useRef<HTMLUListElement>(null);

  const prefix = text.slice(0, caret);
  const isMention = findMention(prefix) !== undefined;
  const options = dismissed ? [] : getCompletions(prefix, commands, names);
  const activeIndex = Math.min(selectedIndex, options.length - 1);
  const textQuestion = questions.findLast((question) => question.accepts_text);
  const canStop = status.is_busy || questions.length > 0;

  useServerMessages((message) => message.type === "completions" && setNames(message.names));
  useLayoutEffect(() => void (isMention && connection.send({ type: "get_completions" })), [isMention]);
  useLayoutEffect(
    () => listRef.current?.children[activeIndex]?.scrollIntoView({ block: "nearest" }),
    [activeIndex],
  );

  const getInput = () => inputRef.current!;
  const syncDraft = () => setDraft({ text: getInput().value, caret: getInput().selectionStart });
  const setInput = (head: string, tail = "") => {
    getInput().value = head + tail;
    getInput().setSelectionRange(head.length, head.length);
    syncDraft();
  };
  const acceptCompletion = (option: Completion) =>
    setInput(option.replacement, text.slice(caret).replace(/^ /, ""));
  const submitDraft = () => {
    const value = getInput().value.trim();
    if (!value) return;
    if (textQuestion && !value.startsWith("/"))
      connection.submit({ type: "answer", question_id: textQuestion.id, text: value });
    else connection.submit({ type: "prompt", text: value });
    lastSent.current = value;
    setInput("");
  };

  const getKeyAction = (event: KeyboardEvent): (() => void) | undefined => {
    const { key } = event;
    if (event.isComposing || event.shiftKey) return;
    if (options.length) {
      const option = options[activeIndex];
      const offset = { ArrowDown: 1, ArrowUp: options.length - 1 }[key];
      if (offset) return () => setSelectedIndex((activeIndex + offset) % options.length);
      if (key === "Escape") return () => setDismissed(true);
      const isExactMatch = option.replacement.trimEnd() === prefix;
      if (key === "Tab" || (key === "Enter" && !isExactMatch)) return () => acceptCompletion(option);
    }
    if (key === "Enter") return submitDraft;
    if (key === "ArrowUp" && !text) return () => setInput(lastSent.current);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const action = getKeyAction(event);
    if (!action) return;
    event.preventDefault();
    action();
  };

  return (
    <div class="ods-composer">
      {options.length > 0 && (
        <ul class="ods-options" role="listbox" id={id} aria-label="Completions" ref={listRef}>
          {options.map((option, index) => (
            <li
              key={option.label}
              id={`${id}-${index}`}
              role="option"
              aria-selected={index === activeIndex}
              onMouseDown={(event) => event.preventDefault()}
              onClick={() => acceptCompletion(option)}
            >
              <code>{option.label}</code> <span>{option.detail}</span>
            </li>
          ))}
        </ul>
      )}
      <textarea
        ref={inputRef}
        rows={Math.min(8, Math.max(2, text.split("\n").length))}
        aria-label="Message"
        aria-autocomplete="list"
        aria-controls={options.length ? id : undefined}
        aria-activedescendant={options.length ? `${id}-${activeIndex}` : undefined}
        placeholder={
          textQuestion
            ? "Answer the question above…"
            : "Ask about your data. @ for a variable, / for commands"
        }
        onKeyDown={onKeyDown}
        onKeyUp={syncDraft}
        onClick={syncDraft}
        onBlur={() => setDismissed(true)}
        onInput={() => {
          syncDraft();
          setSelectedIndex(0);
          setDismissed(false);
        }}
      />
      <div class="ods-composer-row">
        <Button variant="text" class="ods-model" title="Change the model" onClick={onChooseModel}>
          <span>{status.needs_setup ? "No model yet" : status.model}</span> <Icon name="chevron" />
        </Button>
        {canStop && (
          <Button icon="stop" onClick={() => connection.submit({ type: "stop" })}>
            Stop
          </Button>
        )}
        <Button
          variant="primary"
          class="ods-send"
          aria-label="Send"
          title="Send (Enter). Shift+Enter starts a new line."
          disabled={!text.trim()}
          onClick={submitDraft}
          icon="up"
        />
      </div>
    </div>
  );
}
