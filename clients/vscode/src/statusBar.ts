// Displays the server's status summary, or a state that only the client knows, in the status bar.
import { type Disposable, StatusBarAlignment, ThemeColor, window } from "vscode";
import type { CursorTracker } from "./cursorTracker";
import type { StatusSummary } from "./protocol";
import { escapeIcons } from "./quickPick";
import type { Server } from "./server";

const ICON_BY_KIND: Record<StatusSummary["kind"], string> = {
  ready: "edit",
  warning: "warning",
  busy: "loading~spin",
  unloaded: "edit",
  error: "error",
  off: "circle-slash",
  snoozed: "bell-slash",
  excluded: "lock",
};

export class StatusBar implements Disposable {
  private readonly item = window.createStatusBarItem("status", StatusBarAlignment.Right);
  private latestRefreshId = 0;
  private pendingCompletionCount = 0;

  constructor(
    private readonly server: Server,
    private readonly cursorTracker: CursorTracker,
  ) {
    this.item.name = "Penline";
    this.item.command = "penline.showMenu";
    this.item.show();
  }

  async refreshStatus(): Promise<void> {
    const refreshId = ++this.latestRefreshId;
    const summary = await this.getSummary();
    if (!summary || refreshId !== this.latestRefreshId) return;
    this.item.text = `$(${ICON_BY_KIND[summary.kind]}) Penline: ${escapeIcons(summary.label)}`;
    this.item.tooltip = summary.tooltip;
    this.item.backgroundColor =
      summary.kind === "error" ? new ThemeColor("statusBarItem.errorBackground") : undefined;
  }

  /** Shows the `writing` state until `pendingCompletion` settles. */
  async showWritingState(pendingCompletion: Thenable<unknown>): Promise<void> {
    this.pendingCompletionCount++;
    void this.refreshStatus();
    try {
      await pendingCompletion;
    } finally {
      this.pendingCompletionCount--;
      void this.refreshStatus();
    }
  }

  dispose(): void {
    this.item.dispose();
  }

  private async getSummary(): Promise<StatusSummary | undefined> {
    const { client, errorMessage } = this.server;
    if (errorMessage) return { kind: "error", label: "no server", tooltip: errorMessage };
    if (!client) return { kind: "busy", label: "starting", tooltip: "The server is starting." };

    const document = this.cursorTracker.getCursor()?.document;
    // The request fails if the server exits, and that exit triggers another refresh.
    const state = await this.server.getDocumentState(document).catch(() => undefined);
    const summary = state?.summary;
    const isModelUnavailable = summary?.kind === "busy" || summary?.kind === "error";
    if (this.pendingCompletionCount === 0 || isModelUnavailable) return summary;
    return { kind: "busy", label: "writing", tooltip: "Type to cancel the request." };
  }
}
