import { useState } from "preact/hooks";

/** Return an id that is unique in the page. Preact's `useId` is unique only within one render root. */
export function useUniqueId(): string {
  return useState(() => `ods-${Math.random().toString(36).slice(2)}`)[0];
}
