// Shows a proposed rewrite or draft in the diff editor, and waits for the user's decision.
import {
  commands,
  type Disposable,
  ProgressLocation,
  type Tab,
  TabInputTextDiff,
  Uri,
  window,
  workspace,
} from "vscode";
import type { Proposal } from "./protocol";

export type Decision = "accept" | "retry" | "reject";

const PREVIEW_SCHEME = "penline-rewrite";
const ACCEPT_KEY = process.platform === "darwin" ? "Cmd+Enter" : "Ctrl+Enter";

export class DiffPreview implements Disposable {
  private readonly contentByPath = new Map<string, string>();
  private previewCount = 0;
  private resolveDecision: ((decision: Decision) => void) | undefined;
  private readonly subscriptions = [
    workspace.registerTextDocumentContentProvider(PREVIEW_SCHEME, {
      provideTextDocumentContent: (uri) => this.contentByPath.get(uri.path),
    }),
    window.tabGroups.onDidChangeTabs(({ closed: closedTabs }) => {
      const isPreviewClosed = closedTabs.some((tab) =>
        this.contentByPath.has(getPreviewPath(tab) ?? ""),
      );
      if (isPreviewClosed) this.submitDecision("reject");
    }),
  ];

  /** Returns the decision on `proposal`. Closing the tab or opening another preview rejects it. */
  async reviewProposal(proposal: Proposal): Promise<Decision> {
    this.submitDecision("reject");
    this.previewCount++;
    const originalUri = this.createVirtualDocument(proposal, "added");
    const modifiedUri = this.createVirtualDocument(proposal, "removed");
    const pendingDecision = new Promise<Decision>((resolve) => (this.resolveDecision = resolve));
    await commands.executeCommand("vscode.diff", originalUri, modifiedUri, proposal.title, {
      preview: false,
    });
    if (proposal.note) void window.showWarningMessage(`Penline: ${proposal.note}`);
    // Unlike a message, a progress notification closes when `pendingDecision` resolves.
    const title = `Penline: ${ACCEPT_KEY} accepts, and Escape rejects.`;
    void window.withProgress(
      { location: ProgressLocation.Notification, title },
      () => pendingDecision,
    );

    const decision = await pendingDecision;
    const tabs = window.tabGroups.all.flatMap((group) => group.tabs);
    await window.tabGroups.close(tabs.filter((tab) => getPreviewPath(tab) === modifiedUri.path));
    return decision;
  }

  submitDecision(decision: Decision): void {
    this.resolveDecision?.(decision);
    this.resolveDecision = undefined;
    this.contentByPath.clear();
  }

  dispose(): void {
    this.subscriptions.forEach((subscription) => subscription.dispose());
  }

  /** Creates one side of the diff from the segments of `proposal` that are not `omittedKind`. */
  private createVirtualDocument(proposal: Proposal, omittedKind: "added" | "removed"): Uri {
    // Markdown is the only built-in language with word wrap enabled by default.
    const path = `/${this.previewCount}/without-${omittedKind}.md`;
    const segments = proposal.segments.filter(([kind]) => kind !== omittedKind);
    const content = segments.map(([, text]) => text).join("");
    // Both sides include the legend, so the diff does not highlight it as a change.
    const legend = proposal.legend.length > 0 ? `\n\n---\n${proposal.legend.join("\n")}` : "";
    this.contentByPath.set(path, content + legend);
    return Uri.from({ scheme: PREVIEW_SCHEME, path });
  }
}

function getPreviewPath({ input }: Tab): string | undefined {
  const isPreview = input instanceof TabInputTextDiff && input.modified.scheme === PREVIEW_SCHEME;
  return isPreview ? input.modified.path : undefined;
}
