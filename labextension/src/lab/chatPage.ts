/** The sidebar's page for one notebook: its chat, or a placeholder that explains why it is unavailable. */

import { UUID } from "@lumino/coreutils";
import type { KernelConnection, ConnectionEvent } from "./kernelConnection";
import { renderPlaceholder, type Placeholder } from "./placeholders";

const BUSY_NOTICE_DELAY_MS = 1500;

export class ChatPage {
  readonly node = document.createElement("div");
  /** Identifies the current connection attempt. Messages of earlier attempts are ignored. */
  private viewId = "";
  private chat: { dispose(): void } | null = null;
  private listeners = new Set<(message: unknown) => void>();
  private isReady = false;
  private pendingPrompt = "";
  private focusRequested = false;
  private isConnecting = false;
  private selectAction = { label: "Select a kernel", run: () => this.selectKernel() };
  private retryAction = { label: "Try again", run: () => this.reconnect() };

  constructor(
    private connection: KernelConnection,
    private isVisible: () => boolean,
    private selectKernel: () => void,
  ) {
    this.node.className = "ods-sidebar-page";
    connection.eventReceived.connect((_, event) => this.handleEvent(event));
  }

  /** Connect unless connected or connecting. No code runs in a kernel until its page is visible. */
  ensureConnected(): void {
    if (this.viewId || !this.isVisible()) return;
    const { kernel } = this.connection;
    if (!kernel) {
      const text = "The chat works on this notebook's variables, so it needs a running Python kernel.";
      this.show({ title: "No kernel", text, action: this.selectAction });
    } else if (kernel.connectionStatus !== "connected" || kernel.status.endsWith("restarting")) {
      this.show({
        title: "Waiting for the kernel",
        text: "The chat opens as soon as the kernel has started.",
      });
      this.connection.context.sessionContext.statusChanged.connect(this.ensureConnected, this);
    } else {
      const view = (this.viewId = UUID.uuid4());
      this.connect(view).catch((error) => view === this.viewId && this.showError(String(error)));
    }
  }

  /** Send `text` as a prompt as soon as the chat is ready. */
  submitPrompt(text: string): void {
    this.pendingPrompt = text;
    this.flushPrompt();
  }

  focus(): void {
    this.focusRequested = !this.isReady;
    this.node.querySelector("textarea")?.focus();
  }

  dispose(): void {
    this.close();
    this.node.remove();
  }

  private async connect(view: string): Promise<void> {
    const kernelLanguage = await this.connection.getLanguage();
    if (view !== this.viewId) return;
    if (!/python/i.test(kernelLanguage)) {
      const text = `This notebook runs ${kernelLanguage}. OpenDataSci works only with Python kernels.`;
      return this.show({ title: "Not a Python kernel", text, action: this.selectAction });
    }
    this.show({ title: "Connecting", text: "The chat is starting in this notebook's kernel." });
    this.isConnecting = true;
    setTimeout(() => {
      const text = "The chat opens as soon as the kernel is free.";
      if (view === this.viewId && this.isConnecting) this.show({ title: "Waiting for the kernel", text });
    }, BUSY_NOTICE_DELAY_MS);
    const loadReply = this.connection.loadPackage();
    // If the package is already loaded, the kernel handles this even while a cell blocks the load request.
    this.connection.send({ type: "open", view });
    const { content } = await loadReply;
    if (view !== this.viewId || this.chat) return;
    if (content.status === "ok") {
      this.connection.send({ type: "open", view });
    } else if (content.status !== "error") {
      // The request was aborted, because a cell that was queued before it failed.
      this.reconnect();
    } else if (content.ename === "ModuleNotFoundError" && /jupyter_opendatasci(?!\.)/.test(content.evalue)) {
      this.show({
        title: "Not installed in this kernel",
        text: `The kernel “${this.connection.context.sessionContext.kernelDisplayName}” has its own Python environment, which lacks the package jupyter-opendatasci. Install it there, as you did for JupyterLab.`,
        action: this.retryAction,
      });
    } else {
      this.showError(`${content.ename}: ${content.evalue}`);
    }
  }

  private handleEvent(event: ConnectionEvent): void {
    if (event.type === "reset") {
      this.reconnect();
    } else if (event.type === "announced" && !event.compatible) {
      this.close();
      this.viewId = UUID.uuid4();
      const text = "JupyterLab and this kernel have different releases of jupyter-opendatasci.";
      this.show({ title: "The releases differ", text: `${text} Upgrade both, then restart the kernel.` });
    } else if (event.type === "announced" && this.viewId) {
      this.connection.send({ type: "open", view: this.viewId });
    } else if (event.type === "opened" && event.view === this.viewId) {
      this.mountView(event.view).catch((error) => this.showError(String(error)));
    } else if (event.type === "chat" && event.view === this.viewId) {
      this.listeners.forEach((listener) => listener(event.message));
    }
  }

  private async mountView(view: string): Promise<void> {
    const { mountChat } = await import("../chat");
    if (view !== this.viewId || this.chat) return;
    this.isConnecting = false;
    this.node.replaceChildren();
    this.chat = mountChat(this.node, {
      send: (message) => {
        this.connection.send({ type: "chat", view, message });
        // The view's first message is its hello, so it is now ready.
        this.isReady = true;
        this.flushPrompt();
        if (this.focusRequested) this.focus();
      },
      on: (listener) => {
        this.listeners.add(listener);
        return () => this.listeners.delete(listener);
      },
    });
  }

  private flushPrompt(): void {
    if (!this.isReady || !this.pendingPrompt) return;
    const message = { type: "prompt", text: this.pendingPrompt };
    this.connection.send({ type: "chat", view: this.viewId, message });
    this.pendingPrompt = "";
  }

  private showError(code: string): void {
    const text = "Loading it ended in this error.";
    this.show({ title: "The chat could not start", text, code, action: this.retryAction });
  }

  private show(placeholder: Placeholder): void {
    // Discard the prompt, so that it is not sent unexpectedly once the user has fixed the error.
    if (placeholder.action) this.pendingPrompt = "";
    this.isConnecting = false;
    if (!this.chat) this.node.replaceChildren(renderPlaceholder(placeholder));
  }

  private reconnect(): void {
    this.close();
    this.ensureConnected();
  }

  private close(): void {
    this.chat?.dispose();
    this.chat = null;
    this.viewId = "";
    this.isReady = false;
  }
}
