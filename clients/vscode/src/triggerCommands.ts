// The commands that invoke a completion, or explain why there is no suggestion at the cursor.
import { commands } from "vscode";
import { type CursorTracker, toPositionParams } from "./cursorTracker";
import { type InlineCompletionProvider, isInlineSuggestEnabled } from "./inlineCompletion";
import { showInformation } from "./notifications";
import { type Explanation, WhyRequest } from "./protocol";
import type { Server } from "./server";
import type { StatusBar } from "./statusBar";

const TRIGGER_COMMAND = "editor.action.inlineSuggest.trigger";
/** Reasons that suppress only automatic completions, and so cannot explain an invoked one. */
const AUTOMATIC_ONLY_REASONS = [
  "disabled",
  "language",
  "snoozed",
  "comment",
  "dismissed",
  "pasted",
  "credential",
  "unsure",
];

export class TriggerCommands {
  constructor(
    private readonly server: Server,
    private readonly cursorTracker: CursorTracker,
    private readonly completionProvider: InlineCompletionProvider,
    private readonly statusBar: StatusBar,
  ) {}

  async continueWriting(): Promise<void> {
    await this.server.waitForClient();
    await commands.executeCommand("hideSuggestWidget");
    // VS Code would otherwise list the visible automatic suggestion before the invoked ones.
    await this.completionProvider.hideSuggestion();
    const previousEmptyCount = this.completionProvider.emptyInvocationCount;
    await this.statusBar.showWritingState(commands.executeCommand(TRIGGER_COMMAND));
    const isResultEmpty = this.completionProvider.emptyInvocationCount !== previousEmptyCount;
    if (this.cursorTracker.getCursor() && !isResultEmpty) return;

    const { reason, message } = await this.requestExplanation();
    const isAutomaticOnly = AUTOMATIC_ONLY_REASONS.includes(reason);
    showInformation(isAutomaticOnly ? "The model has nothing to add here." : message);
  }

  async showExplanation(): Promise<void> {
    const { message } = await this.requestExplanation();
    showInformation(message);
  }

  private async requestExplanation(): Promise<Explanation> {
    const client = await this.server.waitForClient();
    const cursor = this.cursorTracker.getCursor();
    if (!cursor) {
      const message = "Suggestions are available in files, notebook cells and the commit box.";
      return { reason: "not_open", message };
    }
    if (!isInlineSuggestEnabled(cursor.document)) {
      const message = "editor.inlineSuggest.enabled is false. Set it to true to show suggestions.";
      return { reason: "disabled", message };
    }
    const explanation = await client.sendRequest(WhyRequest, toPositionParams(cursor));
    // VS Code requests completions only after an edit, so it may not have this suggestion yet.
    if (explanation.reason === "shown") {
      void commands.executeCommand(TRIGGER_COMMAND, { explicit: false });
    }
    return explanation;
  }
}
