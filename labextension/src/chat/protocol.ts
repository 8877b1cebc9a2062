/** The messages between the view and its controller. `notebook/chat/protocol.py` documents them. */

export type Provider = "anthropic" | "openai" | "openai-responses" | "local";
export type Action = "undo" | "export" | "cell" | "retry" | "continue" | "pull" | "review";

export type ClientMessage =
  | { type: "hello" | "stop" | "load_earlier" | "get_completions" }
  | { type: "prompt"; text: string }
  | { type: "answer"; question_id: string; text: string }
  | { type: "switch_thread"; thread: string }
  | { type: "turn_action"; action: Action; turn_id: string; name?: string }
  | { type: "get_plot"; turn_id: string; key: string }
  | { type: "setup"; provider: Provider; model: string; base_url: string; api_key: string };

export interface Plot {
  key: string;
  width: number;
  height: number;
}

export interface OutputPart {
  kind: string;
  text: string;
  html: string;
  plot: Plot | null;
}

export interface Worker {
  number: number;
  task: string;
  text: string;
  state: "running" | "done" | "failed";
  steps: { code: string; outputs: OutputPart[] }[];
}

export interface StepPart {
  type: "step";
  title: string;
  state: "writing" | "running" | "done" | "failed";
  code: string;
  language: string;
  outputs: OutputPart[];
  workers: Worker[];
}

export interface GridCell {
  text: string;
  old_text: string | null;
  is_changed: boolean;
}

export interface Grid {
  kind: "columns" | "rows" | "lines";
  caption: string;
  header: string[];
  rows: { status: "removed" | "added" | "changed" | "unchanged" | "gap"; cells: GridCell[] }[];
}

export interface ChangeRow {
  target: string;
  name: string;
  action: string;
  summary: string;
  runs_code: boolean;
  can_pull: boolean;
  is_excluded: boolean;
  requires: number[] | null;
  grids: Grid[];
}

export interface QuestionPart {
  type: "question";
  id: string;
  kind: string;
  text: string;
  choices: string[];
  code: string;
  accepts_text: boolean;
  changes: ChangeRow[];
  warnings: string[];
}

export interface ChangesPart {
  type: "changes";
  changes: ChangeRow[];
  warnings: string[];
  outcome: "applied" | "partial" | "withheld" | "undone" | "overwritten" | "none";
  can_undo: boolean;
  can_review: boolean;
}

export interface FooterPart {
  type: "footer";
  items: string[];
  actions: ("export" | "cell" | "retry" | "continue")[];
}

export type Part =
  | { type: "prompt"; text: string; origin: string; is_unsigned: boolean }
  | { type: "text"; text: string; unverified_numbers: string[] }
  | { type: "collapsible"; title: string; text: string; is_warning: boolean }
  | { type: "notice"; text: string }
  | { type: "decision"; question: string; choice: string }
  | { type: "error"; text: string; can_retry: boolean }
  | StepPart
  | QuestionPart
  | ChangesPart
  | FooterPart;

export interface CommandHelp {
  name: string;
  usage: string;
  help: string;
}

export interface Status {
  thread: string;
  threads: string[];
  provider: Provider;
  model: string;
  base_url: string;
  needs_setup: boolean;
  cost: string;
  storage_error: string;
  is_busy: boolean;
  queued_prompts: string[];
  questions: QuestionPart[];
  earlier_turn_count: number;
}

export interface Patch {
  id: string;
  state: string;
  prefix_length: number;
  appended_text: string;
  parts: Part[];
  status_text: string;
  elapsed_seconds: number;
}

export interface Update {
  type: "update";
  status: Status | null;
  turn_ids: string[] | null;
  patches: Patch[];
}

export interface CommandResult {
  type: "command_result";
  id: string;
  title: string;
  text: string;
  state: "running" | "done" | "failed";
}

export type ServerMessage =
  | { type: "init"; commands: CommandHelp[]; local_model: string }
  | { type: "plot"; key: string; media_type: string; data: string }
  | { type: "completions"; names: string[] }
  | { type: "setup_result"; error: string }
  | Update
  | CommandResult;

/** The transport that the host provides to the view. */
export interface Channel {
  send(message: object): void;
  on(listener: (message: unknown) => void): () => void;
}
