/** The side panel: displays the active notebook's page and keeps the other pages mounted. */

import type { ISessionContextDialogs } from "@jupyterlab/apputils";
import { Widget } from "@lumino/widgets";
import { icon } from "./icon";
import type { KernelConnection } from "./kernelConnection";
import { renderPlaceholder } from "./placeholders";
import { ChatPage } from "./chatPage";

export class Sidebar extends Widget {
  private pages = new Map<KernelConnection, ChatPage>();
  private connection: KernelConnection | null = null;
  private heading = document.createElement("div");
  private placeholder = renderPlaceholder({
    title: "No notebook is open",
    text: "Open a Python notebook to ask about its variables, files and cells.",
  });

  constructor(private dialogs: ISessionContextDialogs) {
    super();
    this.id = "opendatasci-sidebar";
    this.addClass("ods-sidebar");
    this.title.icon = icon;
    this.title.caption = this.node.ariaLabel = "OpenDataSci";
    this.node.role = "region";
    this.heading.className = "ods-sidebar-notebook";
    this.node.append(this.heading, this.placeholder);
    this.render();
  }

  get page(): ChatPage | undefined {
    return this.connection ? this.pages.get(this.connection) : undefined;
  }

  setConnection(connection: KernelConnection | null): void {
    this.connection = connection;
    if (connection && !this.pages.has(connection)) this.addPage(connection);
    this.render();
  }

  protected override onAfterShow(): void {
    this.render();
  }

  protected override onAfterAttach(): void {
    this.render();
  }

  protected override onResize(): void {
    // Notebook 7 expands the side area without sending a show message to its widgets.
    this.page?.ensureConnected();
  }

  private addPage(connection: KernelConnection): void {
    const page = new ChatPage(
      connection,
      () => this.isVisible && this.connection === connection,
      () => void this.dialogs.selectKernel(connection.context.sessionContext),
    );
    this.pages.set(connection, page);
    this.node.append(page.node);
    connection.context.pathChanged.connect(this.render, this);
    connection.context.disposed.connect(() => {
      page.dispose();
      this.pages.delete(connection);
      if (this.connection === connection) this.setConnection(null);
    });
  }

  private render(): void {
    this.heading.title = this.connection?.context.localPath ?? "";
    this.heading.textContent = this.heading.title.split("/").pop()!;
    this.heading.hidden = !this.connection;
    this.placeholder.hidden = !!this.connection;
    this.pages.forEach((page, connection) => (page.node.hidden = connection !== this.connection));
    this.page?.ensureConnected();
  }
}
