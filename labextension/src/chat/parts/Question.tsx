import { useState } from "preact/hooks";
import { Button } from "../Button";
import { Code, Diff } from "../content/Code";
import { Markdown } from "../content/Markdown";
import { useConnection } from "../connection";
import type { QuestionPart } from "../protocol";
import { describeSelection, selectAll } from "../selection";
import { ChangeList } from "./ChangeList";

export function Question({ question }: { question: QuestionPart }) {
  const connection = useConnection();
  const [draft, setDraft] = useState("");
  const submitAnswer = (text: string) =>
    connection.submit({ type: "answer", question_id: question.id, text });
  const { kind, code, changes } = question;
  const [selected, setSelected] = useState(() => selectAll(changes));
  const buttons = question.choices.map((choice, index) =>
    describeSelection(choice, index ? [] : changes, selected),
  );
  return (
    <div class="ods-card ods-question" role="group" aria-label="Question">
      {/* An approval contains names and paths, which must be displayed verbatim. */}
      {kind === "ask" ? <Markdown text={question.text} /> : <p class="ods-plain">{question.text}</p>}
      {code && kind === "plan" && <Markdown text={code} />}
      {code && kind === "edit" && <Diff diff={code} />}
      {code && kind !== "plan" && kind !== "edit" && <Code code={code} language="python" exact />}
      <ChangeList changes={changes} warnings={question.warnings} selected={selected} onSelect={setSelected} />
      <div class="ods-buttons">
        {buttons.map(({ label, answer, isEmpty }, index) => (
          <Button
            key={index}
            variant={index === 0 && kind !== "ask" ? "primary" : "default"}
            disabled={isEmpty}
            // Ignore the second click of a double click, which could answer the next question.
            onClick={(event) => event.detail < 2 && submitAnswer(answer)}
          >
            {label}
          </Button>
        ))}
      </div>
      {question.accepts_text && (
        <form
          class="ods-answer-form"
          onSubmit={(event) => {
            event.preventDefault();
            submitAnswer(draft.trim());
          }}
        >
          <input
            aria-label="Your own answer"
            placeholder={kind === "plan" ? "Ask for changes…" : "Your own answer…"}
            value={draft}
            onInput={(event) => setDraft(event.currentTarget.value)}
          />
          <Button type="submit" disabled={!draft.trim()}>
            Reply
          </Button>
        </form>
      )}
    </div>
  );
}
