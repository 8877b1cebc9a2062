import { Button } from "../Button";
import { CopyButton } from "../content/Code";
import { Markdown } from "../content/Markdown";
import { Icon } from "../Icon";
import { useConnection } from "../connection";
import type { Turn } from "../state";
import { memo } from "../memo";
import type { Action, Part } from "../protocol";
import { ChangeCard } from "./Changes";
import { Collapsible } from "./Collapsible";
import { Question } from "./Question";
import { StepView } from "./Step";

const ACTION_LABELS = { export: "Export", cell: "Add as cell", retry: "Ask again", continue: "Continue" };
const TOOLTIPS = {
  export: "Insert this turn’s code and answer as ordinary cells",
  cell: "Insert this turn as an %%agent cell, so that Run All repeats it",
  retry: "Send this question to the model again",
  continue: "Resume this turn after its last finished step",
};

/** Memoized, so that streaming re-renders only the changed part of the changed turn. */
export const TurnView = memo(TurnParts, ({ turn }) => turn);
const MemoizedPart = memo(PartView, ({ part }) => part);

function TurnParts({ turn }: { turn: Turn }) {
  return (
    <article class={`ods-turn ods-${turn.state}`} aria-busy={turn.state === "running"}>
      {turn.parts.map((part, index) => (
        <MemoizedPart key={`${index}-${part.type}`} part={part} turn={turn} />
      ))}
      {turn.statusText && (
        <p class="ods-status-text">
          <Icon name="spinner" /> {turn.statusText}
        </p>
      )}
    </article>
  );
}

function PartView({ part, turn }: { part: Part; turn: Turn }) {
  const connection = useConnection();
  const run = (action: Action, name = "") =>
    connection.submit({ type: "turn_action", action, turn_id: turn.id, name });
  switch (part.type) {
    case "prompt": {
      const tags = [part.origin === "cell" && "%%agent cell", part.is_unsigned && "Recorded elsewhere"];
      return (
        <div class="ods-prompt">
          {tags.some(Boolean) && <small>{tags.filter(Boolean).join(" · ")}</small>}
          <span class="ods-sr-only">You asked: </span>
          {part.text}
        </div>
      );
    }
    case "text":
      return (
        <div class="ods-reply">
          <Markdown text={part.text} highlights={part.unverified_numbers} />
          {part.unverified_numbers.length > 0 && (
            <p class="ods-warning">
              <Icon name="warning" /> No executed output backs {part.unverified_numbers.join("; ")}.
            </p>
          )}
        </div>
      );
    case "collapsible":
      return (
        <Collapsible class={part.is_warning ? "ods-aside ods-warn" : "ods-aside"} title={part.title}>
          <Markdown text={part.text} />
        </Collapsible>
      );
    case "notice":
      return <p class="ods-notice">{part.text}</p>;
    case "step":
      return <StepView step={part} turnId={turn.id} startTime={turn.startTime} />;
    case "question":
      return <Question key={part.id} question={part} />;
    case "decision":
      return (
        <p class="ods-decision">
          {part.question} <strong>{part.choice}</strong>
        </p>
      );
    case "changes":
      return (
        <ChangeCard
          card={part}
          onUndo={() => run("undo")}
          onReview={() => run("review")}
          onPull={(name) => run("pull", name)}
        />
      );
    case "error":
      return (
        <div class="ods-failure">
          <p class="ods-plain">{part.text}</p>
          {part.can_retry && (
            <Button icon="retry" onClick={() => run("retry")}>
              Try again
            </Button>
          )}
        </div>
      );
    case "footer": {
      const answer = turn.parts.findLast((other) => other.type === "text");
      return (
        <div class="ods-footer">
          <p>
            {part.items.map((item, index) => (
              <span key={index}>{index < part.items.length - 1 ? `${item} · ` : item}</span>
            ))}
          </p>
          <div>
            {part.actions.map((name) => (
              <Button key={name} variant="text" icon={name} title={TOOLTIPS[name]} onClick={() => run(name)}>
                {ACTION_LABELS[name]}
              </Button>
            ))}
            {answer && turn.state === "done" && <CopyButton text={answer.text} label="Copy the answer" />}
          </div>
        </div>
      );
    }
  }
}
