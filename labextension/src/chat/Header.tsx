import { IconButton } from "./Button";
import { useConnection } from "./connection";
import type { Status } from "./protocol";

function generateThreadName(threads: string[]): string {
  let number = 2;
  while (threads.includes(`chat-${number}`)) number++;
  return `chat-${number}`;
}

export function Header({ status, hasTurns }: { status: Status; hasTurns: boolean }) {
  const connection = useConnection();
  return (
    <div class="ods-header">
      <select
        aria-label="Thread"
        title="Thread"
        value={status.thread}
        onChange={(event) => connection.send({ type: "switch_thread", thread: event.currentTarget.value })}
      >
        {status.threads.map((name) => (
          <option key={name} value={name}>
            {name}
          </option>
        ))}
      </select>
      <IconButton
        icon="plus"
        label="New thread"
        onClick={() =>
          connection.submit({ type: "switch_thread", thread: generateThreadName(status.threads) })
        }
      />
      <span class="ods-cost" title="What this thread has cost">
        {status.cost}
      </span>
      <IconButton
        icon="export"
        label="Export this thread as cells"
        disabled={!hasTurns}
        onClick={() => connection.submit({ type: "prompt", text: "/export" })}
      />
    </div>
  );
}
