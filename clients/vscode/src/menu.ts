// The quick pick menu that the status bar item opens.
import { commands, type QuickPickItem, type TextDocument, window } from "vscode";
import { getLanguageDisplayName, isCommitBox } from "./cursorTracker";
import type { DocumentState } from "./protocol";
import { escapeIcons } from "./quickPick";
import type { Server } from "./server";

interface MenuItem extends QuickPickItem {
  command: [commandId: string, ...commandArguments: unknown[]];
}

/** These items are available even when the server is not running. */
const GENERAL_ITEMS: MenuItem[] = [
  { label: "$(gear) Settings", command: ["workbench.action.openSettings", "@ext:penline.penline"] },
  { label: "$(debug-restart) Restart server", command: ["penline.restart"] },
  { label: "$(output) Show log", command: ["penline.showLog"] },
];

export async function showMenu(server: Server, document: TextDocument | undefined): Promise<void> {
  // A click leaves the focus in the status bar, where the space key would reopen the menu.
  const isInCommitBox = document && isCommitBox(document);
  await commands.executeCommand(
    isInCommitBox ? "workbench.scm.focus" : "workbench.action.focusActiveEditorGroup",
  );
  const state = server.client && (await server.getDocumentState(document));
  const items = state ? [...createStateItems(state, document), ...GENERAL_ITEMS] : GENERAL_ITEMS;
  const placeHolder = server.errorMessage ?? "";
  const selectedItem = await window.showQuickPick(items, { title: "Penline", placeHolder });
  if (selectedItem) await commands.executeCommand(...selectedItem.command);
}

function createStateItems(state: DocumentState, document: TextDocument | undefined): MenuItem[] {
  return [
    state.snoozed
      ? { label: "$(bell) End the snooze", command: ["penline.snooze", 0] }
      : { label: "$(bell-slash) Snooze...", command: ["penline.snooze"] },
    { label: getToggleLabel(state.enabled), command: ["penline.toggle"] },
    ...(document ? createDocumentItems(state, document) : []),
    {
      label: "$(symbol-color) Style...",
      description: escapeIcons(state.style),
      command: ["penline.chooseStyle"],
    },
    {
      label: "$(tag) Codes...",
      description: escapeIcons(state.codes.join(", ")),
      command: ["penline.chooseCodes"],
    },
    { label: "$(account) Voice...", description: state.voice, command: ["penline.chooseVoice"] },
    {
      label: "$(dashboard) Eagerness...",
      description: state.eagerness,
      command: ["penline.chooseEagerness"],
    },
  ];
}

function createDocumentItems(state: DocumentState, document: TextDocument): MenuItem[] {
  return [
    {
      label: `${getToggleLabel(state.language_enabled)} for ${getLanguageDisplayName(document)}`,
      command: ["penline.toggleLanguage"],
    },
    { label: "$(edit) Continue writing", command: ["penline.continueWriting"] },
    { label: "$(sparkle) Rewrite...", command: ["penline.rewrite"] },
    { label: "$(list-unordered) Draft from heading or outline", command: ["penline.draft"] },
    { label: "$(question) Why no suggestion?", command: ["penline.why"] },
  ];
}

function getToggleLabel(isEnabled: boolean): string {
  return isEnabled ? "$(circle-slash) Turn off" : "$(check) Turn on";
}
