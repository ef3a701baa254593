// Tracks the active cursor, including in the commit box, for which VS Code emits no editor events.
import {
  type Disposable,
  EventEmitter,
  type Position,
  type TextDocument,
  window,
  workspace,
} from "vscode";
import type { TextDocumentPositionParams } from "vscode-languageclient/node";

const COMMIT_BOX_SCHEME = "vscode-scm";
export const SUPPORTED_SCHEMES = ["file", "untitled", "vscode-notebook-cell", COMMIT_BOX_SCHEME];

export interface Cursor {
  document: TextDocument;
  position: Position;
}

export function toPositionParams({ document, position }: Cursor): TextDocumentPositionParams {
  return {
    textDocument: { uri: document.uri.toString() },
    position: { line: position.line, character: position.character },
  };
}

export function isCommitBox(document: TextDocument): boolean {
  return document.uri.scheme === COMMIT_BOX_SCHEME;
}

/** Returns the language id of `document`, or a readable name for the commit box's `scminput`. */
export function getLanguageDisplayName(document: TextDocument): string {
  return isCommitBox(document) ? "commit messages" : document.languageId;
}

export class CursorTracker implements Disposable {
  private readonly documentChangeEmitter = new EventEmitter<void>();
  /** Fires when the active document or its language changes. */
  readonly onDidChangeDocument = this.documentChangeEmitter.event;

  private commitBoxCursor: Cursor | undefined;
  private readonly subscriptions = [
    window.onDidChangeActiveTextEditor(() => {
      this.commitBoxCursor = undefined;
      this.documentChangeEmitter.fire();
    }),
    window.onDidChangeTextEditorSelection(() => this.setCommitBoxCursor(undefined)),
    // VS Code closes and reopens a document when its language changes.
    workspace.onDidOpenTextDocument((document) => {
      if (document === this.getCursor()?.document) this.documentChangeEmitter.fire();
    }),
  ];

  /** Records a keystroke or a completion request at `cursor`. */
  recordActivity(cursor: Cursor): void {
    this.setCommitBoxCursor(isCommitBox(cursor.document) ? cursor : undefined);
  }

  /** Returns the active cursor if its document has one of the `SUPPORTED_SCHEMES`. */
  getCursor(): Cursor | undefined {
    if (this.commitBoxCursor && !this.commitBoxCursor.document.isClosed)
      return this.commitBoxCursor;
    const editor = window.activeTextEditor;
    if (!editor || !SUPPORTED_SCHEMES.includes(editor.document.uri.scheme)) return undefined;
    return { document: editor.document, position: editor.selection.active };
  }

  dispose(): void {
    this.subscriptions.forEach((subscription) => subscription.dispose());
  }

  private setCommitBoxCursor(cursor: Cursor | undefined): void {
    const hasDocumentChanged = cursor?.document !== this.commitBoxCursor?.document;
    this.commitBoxCursor = cursor;
    if (hasDocumentChanged) this.documentChangeEmitter.fire();
  }
}
