import type { ComponentChildren } from "preact";
import { useLayoutEffect } from "preact/hooks";
import { Markdown } from "./content/Markdown";
import { Icon } from "./Icon";
import { Button } from "./Button";
import { useConnection } from "./connection";
import { Question } from "./parts/Question";
import { TurnView } from "./parts/Turn";
import { useScrollAnchor } from "./useScrollAnchor";
import { getOpenQuestions, type State } from "./state";
import type { CommandResult, Status } from "./protocol";

const SUGGESTIONS = [
  "What data is in this notebook?",
  "Check my data for missing values, duplicates and outliers",
  "Plot the most telling relationships in my data",
];

interface Props {
  state: State;
  status: Status;
  /** The number of user submissions. Each increment scrolls to the end of the log. */
  submitCount: number;
  isSetupOpen: boolean;
  children: ComponentChildren;
}

export function MessageList({ state, status, submitCount, isSetupOpen, children }: Props) {
  const { turns, results } = state;
  const connection = useConnection();
  const loadEarlier = () => status.earlier_turn_count > 0 && connection.send({ type: "load_earlier" });
  const { logRef, isAtEnd, scrollToEnd } = useScrollAnchor(turns[0]?.id, loadEarlier);
  useLayoutEffect(scrollToEnd, [submitCount]);

  const renderResults = (turnId?: string) =>
    results
      .filter((result) => result.afterTurnId === turnId)
      .map((result) => <CommandResultView key={result.id} result={result} />);
  const hasQuestion = getOpenQuestions({ turns, status }).length > 0;
  const waitReason = status.needs_setup ? "a model" : hasQuestion ? "your answer above" : "its turn";
  const isEmpty = [turns, results, status.queued_prompts, status.questions].every((items) => !items.length);
  return (
    <div class="ods-body">
      <div class="ods-log" role="log" aria-label="Conversation" aria-live="off" tabIndex={0} ref={logRef}>
        <div class="ods-entries">
          {status.earlier_turn_count > 0 && (
            <Button variant="text" class="ods-earlier" onClick={loadEarlier}>
              Show earlier turns ({status.earlier_turn_count})
            </Button>
          )}
          {isEmpty && !status.needs_setup && !isSetupOpen && <EmptyState />}
          {[
            ...renderResults(),
            ...turns.flatMap((turn) => [<TurnView key={turn.id} turn={turn} />, ...renderResults(turn.id)]),
          ]}
          {status.questions.map((question) => (
            <Question key={question.id} question={question} />
          ))}
          {status.queued_prompts.map((text, index) => (
            <div key={index} class="ods-turn ods-queued">
              <div class="ods-prompt">{text}</div>
              <p class="ods-status-text">Waiting for {waitReason}…</p>
            </div>
          ))}
          {children}
        </div>
      </div>
      {!isAtEnd && (
        <button type="button" class="ods-to-end" aria-label="Go to the latest message" onClick={scrollToEnd}>
          <Icon name="down" />
        </button>
      )}
    </div>
  );
}

function CommandResultView({ result }: { result: CommandResult }) {
  return (
    <div class={`ods-command-result ods-${result.state}`}>
      <p class="ods-command-result-title">
        {result.state !== "done" && <Icon name={result.state === "running" ? "spinner" : "warning"} />}
        {result.title}
      </p>
      {result.state === "failed" ? <p class="ods-plain">{result.text}</p> : <Markdown text={result.text} />}
    </div>
  );
}

function EmptyState() {
  const connection = useConnection();
  return (
    <div class="ods-empty">
      <Icon name="chart" />
      <h2>Ask about your data</h2>
      <p>The agent works on a copy of your variables, and replaces nothing of yours without asking.</p>
      {SUGGESTIONS.map((text) => (
        <Button key={text} onClick={() => connection.submit({ type: "prompt", text })}>
          {text}
        </Button>
      ))}
    </div>
  );
}
