import { useLayoutEffect, useMemo, useReducer, useRef, useState } from "preact/hooks";
import { Composer } from "./Composer";
import { Header } from "./Header";
import { Icon } from "./Icon";
import { type Connection, ConnectionContext } from "./connection";
import { MessageList } from "./MessageList";
import { Setup } from "./Setup";
import { INITIAL_STATE, getOpenQuestions, reduce } from "./state";
import type { Channel, ServerMessage } from "./protocol";

/** Wrap `dispatch` so that a busy page renders all queued messages in one batch instead of lagging. */
function batchMessages(dispatch: (message: ServerMessage) => void): (message: ServerMessage) => void {
  const queue: ServerMessage[] = [];
  return (message) => {
    if (queue.push(message) === 1) setTimeout(() => queue.splice(0).forEach((item) => dispatch(item)));
  };
}

export function Chat({ channel }: { channel: Channel }) {
  const [state, dispatch] = useReducer(reduce, INITIAL_STATE);
  const [isSetupOpen, setSetupOpen] = useState(false);
  const [submitCount, setSubmitCount] = useState(0);
  const inputRef = useRef<HTMLTextAreaElement>(null);
  const connection = useMemo<Connection>(
    () => ({
      send: (request) => channel.send(request),
      on: (listener) => channel.on((message) => listener(message as ServerMessage)),
      submit(request) {
        channel.send(request);
        setSubmitCount((count) => count + 1);
        inputRef.current?.focus({ preventScroll: true });
      },
    }),
    [channel],
  );
  useLayoutEffect(() => {
    const unsubscribe = connection.on(batchMessages(dispatch));
    connection.send({ type: "hello" });
    return unsubscribe;
  }, [connection]);

  const { status } = state;
  const closeSetup = () => {
    setSetupOpen(false);
    inputRef.current?.focus({ preventScroll: true });
  };
  return (
    <ConnectionContext.Provider value={connection}>
      <section class="ods-chat" aria-label="OpenDataSci chat">
        {status ? (
          <>
            <Header status={status} hasTurns={state.turns.length > 0} />
            {status.storage_error && (
              <p class="ods-banner" role="alert">
                <Icon name="warning" /> {status.storage_error}
              </p>
            )}
            <MessageList
              key={status.thread}
              state={state}
              status={status}
              submitCount={submitCount}
              isSetupOpen={isSetupOpen}
            >
              {(isSetupOpen || status.needs_setup) && (
                <Setup status={status} localModel={state.localModel} onClose={closeSetup} />
              )}
            </MessageList>
            <Composer
              inputRef={inputRef}
              status={status}
              commands={state.commands}
              questions={getOpenQuestions(state)}
              onChooseModel={() => {
                setSetupOpen(!isSetupOpen);
                setSubmitCount(submitCount + 1);
              }}
            />
          </>
        ) : (
          <p class="ods-connecting">
            <Icon name="spinner" /> Connecting to the kernel…
          </p>
        )}
        <div class="ods-sr-only" role="status" aria-live="polite">
          {state.announcement}
        </div>
      </section>
    </ConnectionContext.Provider>
  );
}
