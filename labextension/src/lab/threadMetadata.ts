/** Merges turns into `metadata.opendatasci`, by the same rule as `storage/notebook_format.py`. */

export const METADATA_KEY = "opendatasci";

export interface StoredTurn {
  id: string;
  updated: string;
  created?: string;
  removed?: boolean;
  signature?: string;
}

export interface StoredThreads {
  version: number;
  turns: StoredTurn[];
}

function compareKeys(left: string[], right: string[]): number {
  const index = left.findIndex((value, position) => value !== right[position]);
  return index < 0 ? 0 : left[index] < right[index] ? -1 : 1;
}

const getPrecedence = (turn: StoredTurn) => [turn.updated, turn.removed ? "1" : "0", turn.signature ?? ""];
const getSortKey = (turn: StoredTurn) => [turn.created ?? turn.updated, turn.id];

function isStoredThreads(value: unknown, version: number): value is StoredThreads {
  const stored = value as Partial<StoredThreads>;
  return (
    stored.version === version &&
    Array.isArray(stored.turns) &&
    stored.turns.every((turn) => typeof turn?.id === "string" && typeof turn.updated === "string")
  );
}

/** Return `metadata` with the turns of `incoming` merged in, or null if that changes nothing. */
export function mergeThreads(metadata: unknown, incoming: StoredThreads): StoredThreads | null {
  const isEmpty = metadata === undefined || metadata === null || JSON.stringify(metadata) === "{}";
  const current = isEmpty ? { version: incoming.version, turns: [] } : metadata;
  if (!isStoredThreads(current, incoming.version)) {
    throw new Error("The notebook's threads are corrupt or in another format, and were not modified.");
  }
  const turnsById = new Map<string, StoredTurn>();
  const insertIfNewer = (turn: StoredTurn) => {
    const existing = turnsById.get(turn.id);
    const isNewer = !existing || compareKeys(getPrecedence(turn), getPrecedence(existing)) > 0;
    return isNewer && turnsById.set(turn.id, turn);
  };
  current.turns.forEach(insertIfNewer);
  if (incoming.turns.filter(insertIfNewer).length === 0) return null;
  const turns = [...turnsById.values()].sort((a, b) => compareKeys(getSortKey(a), getSortKey(b)));
  return { ...current, turns };
}
