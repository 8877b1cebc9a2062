/** Completions for `/` commands and `@` mentions. */

import type { CommandHelp } from "./protocol";

const MAX_COMPLETIONS = 50;

export interface Completion {
  label: string;
  detail: string;
  /** The text that replaces everything before the caret when this completion is accepted. */
  replacement: string;
}

export function findMention(prefix: string): string | undefined {
  return /(?:^|[\s(])@([^\s@]*)$/.exec(prefix)?.[1];
}

export function getCompletions(prefix: string, commands: CommandHelp[], names: string[]): Completion[] {
  if (/^\/[a-z]*$/.test(prefix)) {
    return commands
      .filter(({ name }) => name.startsWith(prefix.slice(1)))
      .map(({ name, usage, help }) => ({ label: `/${usage}`, detail: help, replacement: `/${name} ` }));
  }
  const query = findMention(prefix);
  if (query === undefined) return [];
  const getMatchIndex = (name: string) => name.toLowerCase().indexOf(query.toLowerCase());
  const stem = prefix.slice(0, prefix.length - query.length);
  return [
    ...names.filter((name) => getMatchIndex(name) === 0),
    ...names.filter((name) => getMatchIndex(name) > 0),
  ]
    .slice(0, MAX_COMPLETIONS)
    .map((name) => ({
      label: name,
      detail: "",
      replacement: `${stem}${/\s/.test(name) ? `"${name}"` : name} `,
    }));
}
