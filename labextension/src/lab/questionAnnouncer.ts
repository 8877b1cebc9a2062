/** Brings a waiting question into view, or shows a notification if it stays out of sight. */

import { Notification } from "@jupyterlab/apputils";
import type { ICodeCellModel } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";

const QUESTION_SELECTOR = ".ods-buttons, .ods-answer-form, .jp-Stdin";
/** The time that the kernel's output and the question's widget have to render. */
const RENDER_DELAY_MS = 1200;

interface Host {
  getPanel(): NotebookPanel | undefined;
  /** The sidebar's page for this notebook, if the sidebar currently shows it. */
  getChatNode(): HTMLElement | undefined;
  activatePanel(panel: NotebookPanel): void;
  showChat(): void;
}

function isInView(element: Element): boolean {
  const { left, top, width, height } = element.getBoundingClientRect();
  return width > 0 && element.contains(document.elementFromPoint(left + width / 2, top + height / 2));
}

/** An empty editor does not count: Shift+Enter in the last cell creates one and focuses it. */
function isTyping(): boolean {
  const element = document.activeElement;
  if (element instanceof HTMLInputElement || element instanceof HTMLTextAreaElement) return !!element.value;
  const lines = element?.matches("[contenteditable=true]") ? element.querySelectorAll(".cm-line") : [];
  return [...lines].some((line) => !line.querySelector(".cm-placeholder") && line.textContent);
}

export class QuestionAnnouncer {
  private timer = 0;
  private notificationId = "";

  constructor(private host: Host) {}

  /** Announce the question of the cell `cellId`, or of the chat if no running cell has that id. */
  announce(cellId: string): void {
    this.dismiss();
    this.timer = window.setTimeout(() => void this.revealOrNotify(cellId, this.timer), RENDER_DELAY_MS);
  }

  dismiss(): void {
    window.clearTimeout(this.timer);
    if (this.notificationId) Notification.dismiss(this.notificationId);
    this.timer = 0;
    this.notificationId = "";
  }

  private async revealOrNotify(cellId: string, timer: number): Promise<void> {
    const panel = this.host.getPanel();
    if (!panel || this.isQuestionInView(panel)) return;
    if (panel.isVisible && !isTyping()) await this.scrollToQuestion(panel, cellId);
    if (timer !== this.timer || this.isQuestionInView(panel)) return;
    const message = `The agent is waiting for your answer in ${panel.title.label}.`;
    const actions = [{ label: "Show", callback: () => void this.showQuestion(panel, cellId) }];
    this.notificationId = Notification.info(message, { autoClose: false, actions });
  }

  private isQuestionInView(panel: NotebookPanel): boolean {
    const nodes = [panel.node, this.host.getChatNode()];
    return nodes.some((node) => node && [...node.querySelectorAll(QUESTION_SELECTOR)].some(isInView));
  }

  private async showQuestion(panel: NotebookPanel, cellId: string): Promise<void> {
    this.host.activatePanel(panel);
    await new Promise(requestAnimationFrame);
    const question = await this.scrollToQuestion(panel, cellId);
    if (question) question.querySelector<HTMLElement>("button, input")?.focus();
    else this.host.showChat();
  }

  private async scrollToQuestion(panel: NotebookPanel, cellId: string): Promise<Element | null> {
    const index = panel.content.widgets.findIndex(({ model }) => model.id === cellId);
    const cell = panel.content.widgets[index];
    if (!cell || (cell.model as ICodeCellModel).executionState !== "running") return null;
    // A windowed notebook attaches a cell, and renders its widgets, only near the viewport.
    // `scrollToCell` would also select the cell and focus its editor.
    await panel.content.scrollToItem(index, "end").catch(() => undefined);
    const deadline = performance.now() + RENDER_DELAY_MS;
    while (!cell.node.querySelector(QUESTION_SELECTOR) && performance.now() < deadline) {
      await new Promise((resolve) => setTimeout(resolve, 50));
    }
    const question = cell.node.querySelector(QUESTION_SELECTOR);
    question?.scrollIntoView({ block: "center" });
    return question;
  }
}
