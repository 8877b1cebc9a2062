/** The JupyterLab extension: stores each notebook's threads and displays the chat in a sidebar. */

import { ILayoutRestorer, type JupyterFrontEnd, type JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette, ISessionContextDialogs, Notification } from "@jupyterlab/apputils";
import { INotebookTracker, NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";
import { parseAction, BUTTON_SELECTOR, isActionAllowed } from "./lab/outputActions";
import { NotebookDocument } from "./lab/document";
import { canFix, FIX_LABEL, addFixButton } from "./lab/fixButton";
import { icon } from "./lab/icon";
import { KernelConnection } from "./lab/kernelConnection";
import { QuestionAnnouncer } from "./lab/questionAnnouncer";
import { Sidebar } from "./lab/sidebar";

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  dialogs: ISessionContextDialogs,
  restorer: ILayoutRestorer | null,
  palette: ICommandPalette | null,
): void {
  const sidebar = new Sidebar(dialogs);
  app.shell.add(sidebar, "right", { rank: 50 });
  restorer?.add(sidebar, sidebar.id);
  // Notebook 7 hides a side panel that is activated while it is visible.
  const showSidebar = () => sidebar.isVisible || app.shell.activateById(sidebar.id);

  // All views of one notebook share a context, and therefore a connection.
  const connections = new WeakMap<NotebookPanel["context"], KernelConnection>();
  function getConnection({ context }: NotebookPanel): KernelConnection {
    const cached = connections.get(context);
    if (cached) return cached;
    const hasContext = (panel: NotebookPanel | null) => panel?.context === context;
    const getNotebook = () =>
      (hasContext(notebooks.currentWidget) ? notebooks.currentWidget : notebooks.find(hasContext))?.content;
    const connection = new KernelConnection(context, new NotebookDocument(context.model, getNotebook));
    connections.set(context, connection);
    void context.ready.then(() => connection.document.cacheRecords());
    const announcer = new QuestionAnnouncer({
      getPanel: () => notebooks.find(hasContext),
      getChatNode: () => (hasContext(notebooks.currentWidget) ? sidebar.node : undefined),
      activatePanel: (panel) => app.shell.activateById(panel.id),
      showChat: showSidebar,
    });
    context.disposed.connect(() => announcer.dismiss());
    connection.eventReceived.connect((_, event) => {
      // A page reload removes a cell's question buttons, so show the question in the sidebar.
      if (event.type === "question_opened" && hasContext(notebooks.currentWidget)) showSidebar();
      const panel = notebooks.find(hasContext);
      if (panel && event.type === "regenerate") regenerateCell(panel, event.cell, event.resume);
      if (event.type === "cell_outputs") connection.document.replaceOutputs(event.cell, event.outputs);
      if (event.type === "question_opened") announcer.announce("");
      if (event.type === "question_changed" && event.is_waiting) announcer.announce(event.cell);
      else if (event.type === "question_changed" || event.type === "reset") announcer.dismiss();
    });
    return connection;
  }
  notebooks.widgetAdded.connect((_, panel) => getConnection(panel));
  notebooks.currentChanged.connect((_, panel) => sidebar.setConnection(panel && getConnection(panel)));

  function submitPrompt(panel: NotebookPanel, text: string): void {
    sidebar.setConnection(getConnection(panel));
    sidebar.page?.submitPrompt(text);
    showSidebar();
  }
  const fixCell = (panel: NotebookPanel, cellId: string) => submitPrompt(panel, `/fix ${cellId}`);

  function regenerateCell(panel: NotebookPanel, cellId: string, resume = false): void {
    const connection = getConnection(panel);
    const cells = panel.content.widgets.filter((cell) => cell.model.id === cellId);
    // If loading fails, running the cell reports the error.
    connection.loadPackage().catch(() => undefined);
    connection.send({ type: "regenerate", cell: cellId, resume });
    void NotebookActions.runCells(panel.content, cells, panel.sessionContext, dialogs);
  }

  // Runs in the capture phase, before JupyterLab's handler, which checks trust per notebook and not per cell.
  function onClick(event: MouseEvent): void {
    const button = (event.target as Element).closest?.<HTMLElement>(BUTTON_SELECTOR);
    const panel = button && notebooks.find((panel) => panel.node.contains(button));
    const cell = panel?.content.widgets.find((cell) => cell.node.contains(button));
    if (!button || !panel || !cell) return;
    event.stopPropagation();
    const action = parseAction(button.dataset.commandlinkerCommand, button.dataset.commandlinkerArgs);
    if (!action || !isActionAllowed(action, cell)) {
      Notification.info("This output was not made here. Run the cell to use its buttons.", {
        autoClose: 5000,
      });
    } else if (
      action.type === "command" &&
      action.line.startsWith("/continue ") &&
      /^\s*%%/.test(cell.model.sharedModel.getSource())
    ) {
      regenerateCell(panel, cell.model.id, true);
    } else if (action.type === "command") {
      submitPrompt(panel, action.line);
    } else {
      regenerateCell(panel, cell.model.id);
    }
  }
  document.addEventListener("click", onClick, true);

  NotebookActions.executionScheduled.connect((_, { notebook, cell }) => {
    const panel = notebooks.find((panel) => panel.content === notebook);
    if (panel) getConnection(panel).document.cacheRecords([cell.model]);
  });
  NotebookActions.executed.connect(async (_, { notebook, cell, success, error }) => {
    const panel = success ? undefined : notebooks.find((panel) => panel.content === notebook);
    if (!panel || error?.errorName === "KeyboardInterrupt") return;
    if (!/python/i.test(await getConnection(panel).getLanguage())) return;
    await cell.ready;
    if (!cell.isDisposed && canFix(cell)) addFixButton(cell, () => fixCell(panel, cell.model.id));
  });

  const findQuestionControl = () =>
    notebooks.currentWidget?.node.querySelector<HTMLElement>(".ods-buttons :is(button, input)");
  app.commands.addCommand("opendatasci:chat", {
    label: "Ask OpenDataSci",
    execute: () => {
      if (findQuestionControl()) return findQuestionControl()?.focus();
      showSidebar();
      sidebar.page?.focus();
    },
  });
  app.commands.addCommand("opendatasci:fix", {
    label: FIX_LABEL,
    icon: icon.bindprops({ stylesheet: "menuItem" }),
    isVisible: () => canFix(notebooks.activeCell),
    execute: () => {
      const { currentWidget, activeCell } = notebooks;
      if (currentWidget && canFix(activeCell)) fixCell(currentWidget, activeCell.model.id);
    },
  });
  app.commands.addKeyBinding({ command: "opendatasci:chat", keys: ["Alt Shift A"], selector: "body" });
  app.contextMenu.addItem({ command: "opendatasci:fix", selector: ".jp-Notebook .jp-CodeCell", rank: 0 });
  for (const command of ["opendatasci:chat", "opendatasci:fix"]) {
    palette?.addItem({ command, category: "OpenDataSci" });
  }
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "jupyter-opendatasci:plugin",
  description: "The OpenDataSci sidebar, and the threads in each notebook's metadata.",
  autoStart: true,
  requires: [INotebookTracker, ISessionContextDialogs],
  optional: [ILayoutRestorer, ICommandPalette],
  activate,
};

export default plugin;
