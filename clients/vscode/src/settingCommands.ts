// The commands that change `enabled`, `languages`, `eagerness` and `style`, and the snooze.
import { type Disposable, window } from "vscode";
import { reportCursor } from "./cursorReporter";
import type { CursorTracker } from "./cursorTracker";
import type { InlineCompletionProvider } from "./inlineCompletion";
import { ChooseRequest, type DocumentState, SnoozeRequest } from "./protocol";
import { pickOrInputValue } from "./quickPick";
import type { Server } from "./server";
import { saveSetting } from "./settings";
import type { StatusBar } from "./statusBar";

const EAGERNESS_DESCRIPTIONS = {
  cautious: "Fewer suggestions, with higher precision",
  balanced: "Between cautious and eager",
  eager: "More and longer suggestions, with lower precision",
};
const SNOOZE_DURATIONS = [
  { label: "15 minutes", minutes: 15 },
  { label: "1 hour", minutes: 60 },
  { label: "4 hours", minutes: 240 },
];
const END_SNOOZE_ITEM = { label: "End the snooze", minutes: 0 };
const CUSTOM_STYLE_INPUT = { label: "Describe a style", placeholder: "dry and witty" };
const MS_PER_MINUTE = 60_000;
/** Delays the status refresh until the snooze has also expired in the server. */
const SNOOZE_EXPIRY_MARGIN_MS = 1000;

export class SettingCommands implements Disposable {
  private snoozeExpiryTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly server: Server,
    private readonly cursorTracker: CursorTracker,
    private readonly completionProvider: InlineCompletionProvider,
    private readonly statusBar: StatusBar,
  ) {}

  async toggleSuggestions(): Promise<void> {
    const shouldEnable = !(await this.getDocumentState()).enabled;
    await this.applySetting("enabled", shouldEnable, (state) => state.enabled === shouldEnable);
  }

  async toggleLanguage(): Promise<void> {
    const languageId = this.cursorTracker.getCursor()?.document.languageId;
    if (!languageId)
      throw new Error("No document is active. Open a file in the language to toggle.");
    const shouldEnable = !(await this.getDocumentState()).language_enabled;
    await this.applySetting(
      "languages",
      { [languageId]: shouldEnable },
      (state) => state.language_enabled === shouldEnable,
    );
  }

  async chooseEagerness(): Promise<void> {
    const { eagerness: currentLevel } = await this.getDocumentState();
    const items = Object.entries(EAGERNESS_DESCRIPTIONS).map(([level, detail]) => ({
      label: level,
      detail,
      description: level === currentLevel ? "current" : "",
    }));
    const selectedItem = await window.showQuickPick(items, { title: "Eagerness" });
    if (!selectedItem) return;
    const level = selectedItem.label;
    await this.applySetting("eagerness", level, (state) => state.eagerness === level);
  }

  /** Sets `style` to `commandArgument` if that is a string, and otherwise prompts for a style. */
  async chooseStyle(commandArgument: unknown): Promise<void> {
    const style = typeof commandArgument === "string" ? commandArgument : await this.pickStyle();
    if (style) await this.applySetting("style", style, (state) => state.style === style);
  }

  /** Snoozes for `commandArgument` minutes, or prompts for a duration. 0 ends a snooze. */
  async snoozeSuggestions(commandArgument: unknown): Promise<void> {
    const minutes =
      typeof commandArgument === "number" ? commandArgument : await this.pickSnoozeMinutes();
    if (minutes === undefined) return;
    const client = await this.server.waitForClient();
    await client.sendRequest(SnoozeRequest, { minutes });
    clearTimeout(this.snoozeExpiryTimer);
    const delayMs = minutes * MS_PER_MINUTE + SNOOZE_EXPIRY_MARGIN_MS;
    this.snoozeExpiryTimer = setTimeout(() => void this.statusBar.refreshStatus(), delayMs);
    await this.refreshEditor();
  }

  /**
   * Saves `value` as the setting `key`, so that it persists and applies to other windows.
   *
   * If `isApplied` is then false, a higher layer such as a project file overrides the setting.
   * Only then is `value` also sent as a session override, because that masks later edits of `key`.
   */
  async applySetting(
    key: string,
    value: unknown,
    isApplied: (state: DocumentState) => boolean,
  ): Promise<void> {
    await saveSetting(key, value);
    await this.server.sendSettings();
    if (!isApplied(await this.getDocumentState())) {
      const client = await this.server.waitForClient();
      await client.sendRequest(ChooseRequest, { settings: { [key]: value } });
    }
    await this.refreshEditor();
  }

  getDocumentState(): Promise<DocumentState> {
    return this.server.getDocumentState(this.cursorTracker.getCursor()?.document);
  }

  dispose(): void {
    clearTimeout(this.snoozeExpiryTimer);
  }

  private async pickStyle(): Promise<string | undefined> {
    const { style: currentStyle, styles } = await this.getDocumentState();
    const items = styles.map(([name, description]) => ({
      value: name,
      label: name,
      description: name === currentStyle ? `current: ${description}` : description,
    }));
    return pickOrInputValue(items, "Style", CUSTOM_STYLE_INPUT);
  }

  private async pickSnoozeMinutes(): Promise<number | undefined> {
    const { snoozed: isSnoozed } = await this.getDocumentState();
    const items = isSnoozed ? [END_SNOOZE_ITEM, ...SNOOZE_DURATIONS] : SNOOZE_DURATIONS;
    const selectedItem = await window.showQuickPick(items, { title: "Snooze Penline" });
    return selectedItem?.minutes;
  }

  private async refreshEditor(): Promise<void> {
    await this.completionProvider.hideSuggestion();
    // If suggestions were just enabled, this loads the model before the next keystroke.
    reportCursor(this.server, this.cursorTracker);
    await this.statusBar.refreshStatus();
  }
}
