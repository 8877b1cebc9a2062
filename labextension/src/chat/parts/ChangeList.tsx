import type { VNode } from "preact";
import { Button } from "../Button";
import { DiffGrid } from "../content/DiffGrid";
import { Icon } from "../Icon";
import type { ChangeRow } from "../protocol";
import { selectAll, toggleChange, type Selected } from "../selection";
import { Collapsible } from "./Collapsible";

// `notebook/change_rows.py` has the same limits.
const MAX_LISTED_CHANGES = 20;
const MAX_EXPANDED_DIFFS = 3;
const MAX_REQUIRED_NAMES = 3;
const ACTION_LABELS: Record<string, string> = { created: "new", replaced: "changed", kept: "in the sandbox" };

interface Props {
  changes: ChangeRow[];
  warnings: string[];
  /** In a question, the indices of the checked changes. Its first diffs are expanded. */
  selected?: Selected;
  onSelect?(selected: Selected): void;
  onPull?(name: string): void;
}

function formatAction(change: ChangeRow): string {
  return (ACTION_LABELS[change.action] ?? change.action) + (change.target === "file" ? " file" : "");
}

function summarizeChanges(changes: ChangeRow[]): string {
  const counts = new Map<string, number>();
  for (const change of changes) {
    const notes = [change.is_excluded && "not applied", change.runs_code && "can run code"];
    const label = [formatAction(change), ...notes].filter(Boolean).join(", ");
    counts.set(label, (counts.get(label) ?? 0) + 1);
  }
  const parts = [...counts].map(([label, count]) => `${label} × ${count.toLocaleString("en")}`);
  return `And ${changes.length.toLocaleString("en")} more: ${parts.join("; ")}`;
}

export function ChangeList(props: Props) {
  const { changes, selected, onSelect } = props;
  const expanded = changes.filter((change) => selected && change.grids.length).slice(0, MAX_EXPANDED_DIFFS);
  const renderItems = (start: number, stop?: number) => (
    <ul class="ods-change-list">
      {changes.slice(start, stop).map((change, offset) => (
        <ChangeItem key={start + offset} {...props} index={start + offset} open={expanded.includes(change)} />
      ))}
    </ul>
  );
  const all = selectAll(changes);
  return (
    <>
      {selected && all.size > 2 && (
        <label class="ods-select-all">
          <input
            type="checkbox"
            checked={selected.size === all.size}
            indeterminate={selected.size > 0 && selected.size < all.size}
            onChange={() => onSelect?.(selected.size === all.size ? new Set() : all)}
          />
          All {all.size.toLocaleString("en")} changes
        </label>
      )}
      {changes.length > 0 && renderItems(0, MAX_LISTED_CHANGES)}
      {changes.length > MAX_LISTED_CHANGES && (
        <Collapsible class="ods-more-changes" title={summarizeChanges(changes.slice(MAX_LISTED_CHANGES))}>
          <LazyItems render={() => renderItems(MAX_LISTED_CHANGES)} />
        </Collapsible>
      )}
      {props.warnings.map((warning) => (
        <p key={warning} class="ods-warning">
          <Icon name="warning" />{" "}
          <span>
            {warning
              .split(/`(.+)`/)
              .map((segment, index) => (index % 2 ? <code key={index}>{segment}</code> : segment))}
          </span>
        </p>
      ))}
    </>
  );
}

/** Defers `render` until the collapsed section is opened. */
function LazyItems({ render }: { render(): VNode }) {
  return render();
}

function ChangeItem({
  changes,
  index,
  open,
  selected,
  onSelect,
  onPull,
}: Props & { index: number; open: boolean }) {
  const change = changes[index];
  const required = (change.requires ?? []).map((other) => changes[other].name);
  const name = <code>{change.name}</code>;
  return (
    <li>
      <div class="ods-change">
        {selected && change.requires ? (
          <label>
            <input
              type="checkbox"
              checked={selected.has(index)}
              onChange={() => onSelect?.(toggleChange(changes, selected, index))}
            />
            {name}
          </label>
        ) : (
          name
        )}{" "}
        <span class={`ods-tag ods-${change.is_excluded ? "excluded" : change.action}`}>
          {formatAction(change)}
          {change.is_excluded && ", not applied"}
        </span>{" "}
        {change.runs_code && change.action !== "kept" && <span class="ods-tag ods-risk">can run code</span>}
        <small>{change.summary}</small>
        {required.length > 0 && (
          <small>
            Applies only with {required.slice(0, MAX_REQUIRED_NAMES).join(", ")}
            {required.length > MAX_REQUIRED_NAMES && ` and ${required.length - MAX_REQUIRED_NAMES} more`}
          </small>
        )}
        {change.grids.length > 0 && (
          <Collapsible
            class="ods-change-diff"
            open={open}
            title={
              <span>
                Diff<span class="ods-sr-only"> of {change.name}</span>
              </span>
            }
          >
            {change.grids.map((grid) => (
              <DiffGrid key={grid.kind} grid={grid} />
            ))}
          </Collapsible>
        )}
      </div>
      {change.can_pull && (
        <Button
          aria-label={`Pull ${change.name}`}
          title="Load it in your kernel. Loading an object can run code."
          onClick={() => onPull?.(change.name)}
        >
          Pull
        </Button>
      )}
    </li>
  );
}
