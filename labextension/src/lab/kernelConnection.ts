/** One notebook's connection to its kernel. It is passive until the kernel has loaded the package. */

import type { IOutput } from "@jupyterlab/nbformat";
import type { NotebookPanel } from "@jupyterlab/notebook";
import { type Kernel, KernelMessage } from "@jupyterlab/services";
import { Signal } from "@lumino/signaling";
import type { NotebookDocument, Request } from "./document";
import { serializeToChunks } from "./chunking";

const COMM_TARGET = "opendatasci";
const PROTOCOL = 2;
const COMM_INFO_TIMEOUT_MS = 2000;
// Bypasses IPython's extension manager, so that the user's %load_ext does not print "already loaded".
const LOAD_PACKAGE_CODE = `__import__("jupyter_opendatasci"); __import__("opendatasci").load_ipython_extension(get_ipython())`;

export type ConnectionEvent =
  | { type: "opened"; view: string }
  | { type: "chat"; view: string; message: unknown }
  | { type: "question_opened" }
  /** A question of `cell`, or of the chat if `cell` is empty, opened or closed. */
  | { type: "question_changed"; cell: string; is_waiting: boolean }
  /** The outputs of a turn whose execution this page did not request in `cell`. */
  | { type: "cell_outputs"; cell: string; outputs: IOutput[] }
  /** The user clicked "Ask again" in the chat, or "Continue" if `resume`, on the turn of `cell`. */
  | { type: "regenerate"; cell: string; resume: boolean }
  /** The kernel has loaded the package. `compatible` is whether its protocol version matches. */
  | { type: "announced"; compatible: boolean }
  /** The kernel restarted or reconnected, which closes all views. */
  | { type: "reset" };

type IncomingRequest = Request & { id: string; notebook: string };
type IncomingMessage = (ConnectionEvent | IncomingRequest) & { to: string; protocol: number };

export class KernelConnection {
  readonly eventReceived = new Signal<this, ConnectionEvent>(this);
  private hasSentHello = false;
  private kernelSessionId = "";

  constructor(
    readonly context: NotebookPanel["context"],
    readonly document: NotebookDocument,
  ) {
    const session = context.sessionContext;
    session.kernelChanged.connect(this.onKernelChanged, this);
    session.iopubMessage.connect(this.onMessage, this);
    session.connectionStatusChanged.connect((_, status) => status === "connected" && this.reset(), this);
    session.statusChanged.connect((_, status) => {
      if (["restarting", "autorestarting", "dead"].includes(status)) this.reset();
    }, this);
    const sendDisconnect = () => this.hasSentHello && this.send({ type: "disconnect" });
    window.addEventListener("pagehide", sendDisconnect);
    session.disposed.connect(sendDisconnect, this);
    context.disposed.connect(() => {
      window.removeEventListener("pagehide", sendDisconnect);
      Signal.clearData(this);
    });
    this.onKernelChanged();
  }

  get kernel(): Kernel.IKernelConnection | null {
    const kernel = this.context.sessionContext.session?.kernel;
    return kernel && !kernel.isDisposed && kernel.status !== "dead" ? kernel : null;
  }

  /** Return the language from the kernel spec, which is available even while the kernel is busy. */
  async getLanguage(): Promise<string> {
    return (await this.kernel?.spec)?.language ?? "python";
  }

  /** Load the package in the kernel, without modifying its history or user namespace. */
  async loadPackage(): Promise<KernelMessage.IExecuteReplyMsg> {
    if (!this.kernel) throw new Error("The notebook has no kernel.");
    const request = { code: LOAD_PACKAGE_CODE, silent: true, allow_stdin: false, stop_on_error: false };
    return this.kernel.requestExecute(request).done;
  }

  /** Send `data` as a raw comm message. A comm object would queue it in a subshell. */
  send(data: { type: string } & Record<string, unknown>): void {
    const kernel = this.kernel;
    if (!kernel) return;
    this.hasSentHello = data.type !== "disconnect";
    const message = KernelMessage.createMessage<KernelMessage.ICommMsgMsg<"shell">>({
      msgType: "comm_msg",
      channel: "shell",
      session: kernel.clientId,
      username: kernel.username,
      content: { comm_id: COMM_TARGET, data: { ...data, notebook: this.notebookId, protocol: PROTOCOL } },
    });
    kernel.sendShellMessage(message).dispose();
  }

  /** The server's session id, which survives a rename or a reload and is the same in every tab. */
  private get notebookId(): string {
    return this.context.sessionContext.session?.id ?? "";
  }

  private onKernelChanged(): void {
    // Without a target JupyterLab closes the comm, and the kernel concludes that the extension is absent.
    this.kernel?.registerCommTarget(COMM_TARGET, () => undefined);
    this.reset();
  }

  private reset(): void {
    this.hasSentHello = false;
    this.kernelSessionId = "";
    this.eventReceived.emit({ type: "reset" });
    // If the kernel disconnects before it replies, the next reset sends the hello again.
    this.sendHello().catch(() => undefined);
  }

  /** Send a hello if the kernel has the package: after a reload it may hold turns or a pending question. */
  private async sendHello(): Promise<void> {
    const kernel = this.kernel;
    if (kernel?.connectionStatus !== "connected" || !/python/i.test(await this.getLanguage())) return;
    const hasPackage = kernel
      .requestCommInfo({ target_name: COMM_TARGET })
      .then(({ content }) => content.status === "ok" && COMM_TARGET in content.comms);
    // A cell that is waiting for an answer blocks the comm info request, but not the package's messages.
    const isBlocked = new Promise((resolve) => setTimeout(resolve, COMM_INFO_TIMEOUT_MS, true));
    if ((await Promise.race([hasPackage, isBlocked])) && kernel === this.kernel) this.send({ type: "hello" });
  }

  private onMessage(_: unknown, message: KernelMessage.IMessage): void {
    if (KernelMessage.isStatusMsg(message) && message.content.execution_state === "idle") {
      // A changed session id is the only sign of a restart that another tab requested.
      if (this.kernelSessionId && this.kernelSessionId !== message.header.session) this.reset();
      this.kernelSessionId = message.header.session;
    }
    const { comm_id, data } = message.content as { comm_id?: string; data?: IncomingMessage };
    if (comm_id !== COMM_TARGET || !data) return;
    const compatible = data.protocol === PROTOCOL;
    const isCommOpen = message.header.msg_type === "comm_open";
    if (isCommOpen || !this.hasSentHello) this.send({ type: "hello" });
    if (isCommOpen || !compatible) this.eventReceived.emit({ type: "announced", compatible });
    else if ("id" in data) void this.handleRequest(data);
    else if (data.to === this.kernel?.clientId) this.eventReceived.emit(data);
  }

  private async handleRequest(request: IncomingRequest & { to: string }): Promise<void> {
    const isRecipient = request.to === this.kernel?.clientId;
    // Every tab of the notebook applies these changes, so that any tab can save them.
    const isBroadcast =
      ["write", "strip", "cards"].includes(request.type) && request.notebook === this.notebookId;
    if (!isRecipient && !isBroadcast) return;
    const sendReply = (fields: object) =>
      isRecipient && this.send({ type: "reply", id: request.id, ...fields });
    try {
      await this.context.ready;
      const chunks = serializeToChunks(await this.document.handleRequest(request));
      chunks.forEach((text, index) => sendReply({ text, more: index < chunks.length - 1 }));
    } catch (error) {
      sendReply({ error: error instanceof Error ? error.message : String(error) });
    }
  }
}
