/** Handles the kernel's requests to read and modify one open notebook. */

import type { ICellModel, ICodeCellModel } from "@jupyterlab/cells";
import type { ICell, IMimeBundle, IOutput } from "@jupyterlab/nbformat";
import type { INotebookModel, Notebook } from "@jupyterlab/notebook";
import { describeOutputs } from "./outputs";
import { METADATA_KEY, mergeThreads, type StoredThreads } from "./threadMetadata";

/** The output metadata key that holds the turn id of a change card. */
const CARD_KEY = "opendatasci_card";

export type Request =
  | { type: "ping" | "cells" | "strip" }
  | { type: "sync"; revision: number; outline_revision: number }
  | { type: "write"; stored: StoredThreads }
  | { type: "cards"; cards: Record<string, IMimeBundle> }
  | { type: "outputs"; cell: string }
  | { type: "insert"; cells: (ICell & { id: string })[]; after: string | null; running: string }
  | { type: "edit"; cell: string; old: string; new: string }
  | { type: "remove"; cell: string; old: string };

function getOutputs(cell: ICellModel) {
  const outputs = cell.type === "code" ? (cell as ICodeCellModel).outputs : null;
  return Array.from({ length: outputs?.length ?? 0 }, (_, index) => outputs!.get(index));
}

export function isAgentCell(cell: ICellModel): boolean {
  return cell.type === "code" && /^\s*%%?agent\b/.test(cell.sharedModel.getSource());
}

export function hasFailed(cell: ICellModel): boolean {
  return getOutputs(cell).some((output) => output.type === "error");
}

export class NotebookDocument {
  private revision = 0;
  private outlineRevision = 0;
  private lastOutline = "";
  /** Turn records from output metadata. Cached, since running a cell clears its outputs before a sync. */
  private records = new Map<string, [string, unknown]>();

  constructor(
    private model: INotebookModel,
    private getNotebook: () => Notebook | undefined,
  ) {
    model.metadataChanged.connect((_, change) => {
      if (change.key === METADATA_KEY) this.revision += 1;
    });
  }

  cacheRecords(cells: Iterable<ICellModel> = this.model.cells): void {
    for (const cell of cells) {
      for (const { metadata } of getOutputs(cell)) {
        if (metadata[METADATA_KEY])
          this.records.set(cell.id + JSON.stringify(metadata[METADATA_KEY]), [
            cell.id,
            metadata[METADATA_KEY],
          ]);
      }
    }
  }

  /** Replace the outputs of the agent's cell `id`, unless the user has deleted or rewritten it. */
  replaceOutputs(id: string, outputs: IOutput[]): void {
    const cell = [...this.model.cells].find((cell) => cell.id === id);
    if (!cell || !isAgentCell(cell) || this.model.readOnly) return;
    const model = (cell as ICodeCellModel).outputs;
    model.clear();
    // Every output now comes from the user's own kernel, as after an execution.
    cell.trusted = true;
    outputs.forEach((output) => model.add(output));
  }

  handleRequest(request: Request): unknown {
    switch (request.type) {
      case "ping":
        return true;
      case "cells":
        return this.listCells().map((cell) => ({ ...cell, active: cell.id === this.activeId }));
      case "outputs":
        return describeOutputs(getOutputs(this.getCell(request.cell)).map((output) => output.toJSON()));
      case "sync":
        return this.getChanges(request.revision, request.outline_revision);
      case "write":
        return this.writeThreads(request.stored);
      case "cards":
        return this.updateCards(new Map(Object.entries(request.cards)));
      case "strip":
        return this.stripThreads();
      case "insert":
        return this.insertCells(request.cells, request.after, request.running);
      case "edit":
        return this.editCell(request.cell, request.old, request.new);
      case "remove":
        return this.removeCell(request.cell, request.old);
    }
  }

  private get activeId(): string {
    return this.getNotebook()?.activeCell?.model.id ?? "";
  }

  private listCells() {
    return Array.from(this.model.cells, (cell) => ({
      id: cell.id,
      kind: cell.type,
      source: cell.sharedModel.getSource(),
      failed: hasFailed(cell),
    }));
  }

  private getCell(id: string): ICellModel {
    const cell = [...this.model.cells].find((cell) => cell.id === id);
    if (!cell) throw new Error(`Cell ${id} is no longer in the notebook.`);
    return cell;
  }

  private getChanges(revision: number, outlineRevision: number) {
    this.cacheRecords();
    const outline = { cells: this.listCells(), records: [...this.records.values()] };
    const text = JSON.stringify([outline.cells, this.records.size]);
    if (text !== this.lastOutline) this.outlineRevision += 1;
    this.lastOutline = text;
    return {
      revision: this.revision,
      outline_revision: this.outlineRevision,
      active: this.activeId,
      stored: revision === this.revision ? undefined : (this.model.getMetadata(METADATA_KEY) ?? null),
      outline: outlineRevision === this.outlineRevision ? undefined : outline,
    };
  }

  private writeThreads(incoming: StoredThreads) {
    const before = this.revision;
    const stored = mergeThreads(this.model.getMetadata(METADATA_KEY), incoming);
    if (stored) this.model.setMetadata(METADATA_KEY, stored);
    return { before, after: this.revision };
  }

  /** Replace the change cards of the turns in `cards`. Unlike a display update, this works after a reload. */
  private updateCards(cards: Map<unknown, IMimeBundle>): true {
    for (const cell of this.model.cells) {
      getOutputs(cell).forEach((output, index) => {
        const data = cards.get(output.metadata[CARD_KEY]);
        if (!data || data["text/plain"] === output.data["text/plain"]) return;
        (cell as ICodeCellModel).outputs.set(index, { ...output.toJSON(), data } as IOutput);
      });
    }
    return true;
  }

  private stripThreads(): true {
    this.records.clear();
    this.model.deleteMetadata(METADATA_KEY);
    for (const cell of this.model.cells) {
      getOutputs(cell).forEach((output, index) => {
        if (!(METADATA_KEY in output.metadata)) return;
        const metadata = { ...output.metadata };
        delete metadata[METADATA_KEY];
        (cell as ICodeCellModel).outputs.set(index, { ...output.toJSON(), metadata } as IOutput);
      });
    }
    return true;
  }

  private insertCells(
    cells: (ICell & { id: string })[],
    afterId: string | null,
    runningId: string,
  ): string[] {
    const existing = [...this.model.cells];
    const isRunning = (cell: ICellModel) => (cell as ICodeCellModel).executionState === "running";
    const anchor =
      existing.find((cell) => cell.id === afterId) ??
      existing.find((cell) => cell.id === runningId && isRunning(cell)) ??
      existing.find((cell) => cell.id === this.activeId);
    // A request that is resent after a reconnection must not insert its cells twice.
    const ids = new Set(existing.map((cell) => cell.id));
    const newCells = cells.filter((cell) => !ids.has(cell.id));
    const index = anchor ? existing.indexOf(anchor) + 1 : existing.length;
    this.runAsUndoStep(() => this.model.sharedModel.insertCells(index, newCells));
    return cells.map((cell) => cell.id);
  }

  private editCell(id: string, oldSource: string, newSource: string): true {
    const cell = this.getCell(id);
    if (cell.getMetadata("editable") === false) throw new Error(`Cell ${id} is read-only.`);
    if (cell.sharedModel.getSource() !== oldSource) {
      throw new Error("The cell has changed since the edit was proposed, so the edit was refused.");
    }
    this.runAsUndoStep(() => cell.sharedModel.setSource(newSource), cell.sharedModel);
    return true;
  }

  private removeCell(id: string, oldSource: string): true {
    const cell = this.getCell(id);
    if (cell.getMetadata("deletable") === false || cell.sharedModel.getSource() !== oldSource) {
      throw new Error("The cell was edited or is protected, so it was not deleted.");
    }
    this.runAsUndoStep(() => this.model.sharedModel.deleteCell([...this.model.cells].indexOf(cell)));
    return true;
  }

  /** Run `change` as its own undo step. Yjs would merge it with user edits made within 500 ms. */
  private runAsUndoStep(change: () => void, target: object = this.model.sharedModel): void {
    if (this.model.readOnly) throw new Error("The notebook is read-only.");
    const undoManager = (target as { undoManager?: { stopCapturing(): void } }).undoManager;
    undoManager?.stopCapturing();
    change();
    undoManager?.stopCapturing();
  }
}
