/** The Preact context through which components exchange messages with the kernel. */

import { createContext } from "preact";
import { useContext, useLayoutEffect, useRef } from "preact/hooks";
import type { ServerMessage, ClientMessage } from "./protocol";

export interface Connection {
  send(request: ClientMessage): void;
  /** Send a user action, then scroll to the end of the log and focus the message input. */
  submit(request: ClientMessage): void;
  on(listener: (message: ServerMessage) => void): () => void;
}

export const ConnectionContext = createContext<Connection>(null as never);

export function useConnection(): Connection {
  return useContext(ConnectionContext);
}

export function useServerMessages(listener: (message: ServerMessage) => void): void {
  const connection = useConnection();
  const listenerRef = useRef(listener);
  listenerRef.current = listener;
  useLayoutEffect(() => connection.on((message) => listenerRef.current(message)), [connection]);
}
