// Requests inline completions (ghost text) from the server and provides them to the editor.
import {
  type CancellationToken,
  CancellationTokenSource,
  commands,
  type InlineCompletionItem,
  InlineCompletionTriggerKind,
  type LogOutputChannel,
  type TextDocument,
  type TextDocumentChangeEvent,
  window,
  workspace,
} from "vscode";
import { InlineCompletionRequest } from "vscode-languageclient/node";
import { type Cursor, type CursorTracker, isCommitBox, toPositionParams } from "./cursorTracker";
import { getPositionAfterKeystroke } from "./keystrokes";
import { DismissedNotification } from "./protocol";
import type { Server } from "./server";

/** Restricts the Escape keybinding to suggestions that this extension provided. */
const HAS_SUGGESTION_CONTEXT_KEY = "penline.offering";

interface PendingRequest extends Cursor {
  documentVersion: number;
  cancellationSource: CancellationTokenSource;
  response: Promise<InlineCompletionItem[]>;
}

export function isInlineSuggestEnabled(document: TextDocument): boolean {
  return workspace.getConfiguration("editor", document).get("inlineSuggest.enabled", true);
}

export class InlineCompletionProvider {
  /** The number of invoked requests that completed without a suggestion. */
  emptyInvocationCount = 0;

  private hasSuggestion = false;
  private prefetchRequest: PendingRequest | undefined;

  constructor(
    private readonly server: Server,
    private readonly cursorTracker: CursorTracker,
    private readonly log: LogOutputChannel,
  ) {}

  /**
   * Prefetches completions after a keystroke, so that inference overlaps VS Code's 50 ms debounce.
   *
   * `changeSent` must resolve once the server has been notified of `event`.
   */
  async onDocumentChanged(
    event: TextDocumentChangeEvent,
    changeSent: Promise<void>,
  ): Promise<void> {
    const { document } = event;
    const { version } = document;
    const isActiveDocument =
      document === window.activeTextEditor?.document || isCommitBox(document);
    if (event.contentChanges.length === 0 || !isActiveDocument) return changeSent;

    this.takePrefetchRequest()?.cancellationSource.cancel();
    const position = getPositionAfterKeystroke(event);
    if (!position) return changeSent;
    const cursor = { document, position };
    this.cursorTracker.recordActivity(cursor);
    await changeSent;
    if (document.version === version && isInlineSuggestEnabled(document)) {
      this.prefetchRequest = this.startRequest(cursor, InlineCompletionTriggerKind.Automatic);
    }
  }

  async provideItems(
    cursor: Cursor,
    triggerKind: InlineCompletionTriggerKind,
    token: CancellationToken,
  ): Promise<InlineCompletionItem[]> {
    this.cursorTracker.recordActivity(cursor);
    const isInvoked = triggerKind === InlineCompletionTriggerKind.Invoke;
    let request = this.takePrefetchRequest();
    if (isInvoked || !request || !matchesCursor(request, cursor)) {
      request?.cancellationSource.cancel();
      request = this.startRequest(cursor, triggerKind);
    }
    const { cancellationSource, response, documentVersion } = request;
    const subscription = token.onCancellationRequested(() => cancellationSource.cancel());
    const items = await response;
    subscription.dispose();
    if (token.isCancellationRequested || documentVersion !== cursor.document.version) return [];

    if (isInvoked) {
      this.log.info(`Invoked completion returned ${items.length} suggestions.`);
      if (items.length === 0) this.emptyInvocationCount++;
    }
    this.updateContextKey(items.length > 0);
    return items;
  }

  async hideSuggestion(): Promise<void> {
    await commands.executeCommand("editor.action.inlineSuggest.hide");
  }

  async dismissSuggestion(): Promise<void> {
    const cursor = this.cursorTracker.getCursor();
    await Promise.all([
      this.hideSuggestion(),
      cursor &&
        this.server.client?.sendNotification(DismissedNotification, toPositionParams(cursor)),
    ]);
  }

  private updateContextKey(hasSuggestion: boolean): void {
    if (hasSuggestion === this.hasSuggestion) return;
    this.hasSuggestion = hasSuggestion;
    void commands.executeCommand("setContext", HAS_SUGGESTION_CONTEXT_KEY, hasSuggestion);
  }

  private takePrefetchRequest(): PendingRequest | undefined {
    const request = this.prefetchRequest;
    this.prefetchRequest = undefined;
    return request;
  }

  private startRequest(cursor: Cursor, triggerKind: InlineCompletionTriggerKind): PendingRequest {
    const cancellationSource = new CancellationTokenSource();
    const { token } = cancellationSource;
    const response = this.fetchItems(cursor, triggerKind, token).catch((error) => {
      if (!token.isCancellationRequested) this.log.error(`Completion request failed: ${error}`);
      return [];
    });
    return { ...cursor, documentVersion: cursor.document.version, cancellationSource, response };
  }

  private async fetchItems(
    { document, position }: Cursor,
    triggerKind: InlineCompletionTriggerKind,
    token: CancellationToken,
  ): Promise<InlineCompletionItem[]> {
    const client = this.server.client;
    if (!client) return [];
    const context = { triggerKind, selectedCompletionInfo: undefined };
    const params = client.code2ProtocolConverter.asInlineCompletionParams(
      document,
      position,
      context,
    );
    const response = await client.sendRequest(InlineCompletionRequest.type, params, token);
    const result = await client.protocol2CodeConverter.asInlineCompletionResult(response, token);
    return Array.isArray(result) ? result : (result?.items ?? []);
  }
}

function matchesCursor(request: PendingRequest, { document, position }: Cursor): boolean {
  return (
    request.document === document &&
    request.documentVersion === document.version &&
    request.position.isEqual(position)
  );
}
