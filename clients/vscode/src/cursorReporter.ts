// Reports cursor jumps to the server, which prefills the model's context at the new position.
import { Disposable, TextEditorSelectionChangeKind, window, workspace } from "vscode";
import { type CursorTracker, toPositionParams } from "./cursorTracker";
import { CursorNotification } from "./protocol";
import type { Server } from "./server";

/** Longer than the key repeat interval, so that a held arrow key causes one report. */
const DEBOUNCE_MS = 120;

export function reportCursor(server: Server, cursorTracker: CursorTracker): void {
  const cursor = cursorTracker.getCursor();
  if (cursor) void server.client?.sendNotification(CursorNotification, toPositionParams(cursor));
}

export function registerCursorReporter(server: Server, cursorTracker: CursorTracker): Disposable {
  let debounceTimer: NodeJS.Timeout | undefined;
  let previousVersion = 0;
  let previousLine = 0;
  let wasConnected = false;

  const scheduleReport = (): void => {
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(() => reportCursor(server, cursorTracker), DEBOUNCE_MS);
  };

  return Disposable.from(
    window.onDidChangeActiveTextEditor(scheduleReport),
    window.onDidChangeWindowState(({ focused, active }) => {
      if (focused && active) scheduleReport();
    }),
    window.onDidChangeTextEditorSelection(({ textEditor, kind }) => {
      if (textEditor !== window.activeTextEditor) return;
      const { version } = textEditor.document;
      const { line } = textEditor.selection.active;
      const isTyping = version !== previousVersion && Math.abs(line - previousLine) <= 1;
      previousVersion = version;
      previousLine = line;
      if (!isTyping || kind === TextEditorSelectionChangeKind.Mouse) scheduleReport();
    }),
    // An edit triggers a completion request, which makes the pending report redundant.
    workspace.onDidChangeTextDocument(({ document }) => {
      if (document === cursorTracker.getCursor()?.document) clearTimeout(debounceTimer);
    }),
    server.onDidChange(() => {
      const isConnected = server.client !== undefined;
      if (isConnected && !wasConnected) scheduleReport();
      wasConnected = isConnected;
    }),
    new Disposable(() => clearTimeout(debounceTimer)),
  );
}
