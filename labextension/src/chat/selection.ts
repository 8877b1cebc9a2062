/** The selection of changes in an approval. `selection.py` parses and validates the answer. */

import type { ChangeRow } from "./protocol";

export type Selected = ReadonlySet<number>;

export function selectAll(changes: ChangeRow[]): Selected {
  return new Set(changes.flatMap((change, index) => (change.requires ? [index] : [])));
}

/** Select `index` with all that it requires, or deselect it with all that requires it. */
export function toggleChange(changes: ChangeRow[], selected: Selected, index: number): Selected {
  const isAdded = !selected.has(index);
  const edges = changes.map((change) => (isAdded ? (change.requires ?? []) : []));
  if (!isAdded) changes.forEach((change, from) => change.requires?.forEach((to) => edges[to].push(from)));
  // A set's iterator also visits the items that are added during the iteration.
  const reached = new Set([index]);
  for (const item of reached) edges[item].forEach((other) => reached.add(other));
  return new Set(isAdded ? [...selected, ...reached] : [...selected].filter((item) => !reached.has(item)));
}

/** Return the label and the answer of the button `choice` that applies `selected`. */
export function describeSelection(choice: string, changes: ChangeRow[], selected: Selected) {
  const all = selectAll(changes);
  const omitted = [...all].filter((index) => !selected.has(index));
  if (!omitted.length) return { label: choice, answer: choice, isEmpty: false };
  const [keyword, indices] = omitted.length < selected.size ? ["except", omitted] : ["only", [...selected]];
  return {
    label: `${choice} ${selected.size} of ${all.size}`,
    answer: `${choice} ${keyword} ${indices.map((index) => `#${index + 1}`).join(" ")}`,
    isEmpty: !selected.size,
  };
}
