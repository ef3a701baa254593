// Recognizes single keystrokes among document changes.
import type { Position, TextDocumentChangeEvent } from "vscode";

const SINGLE_CHARACTER_PATTERN = /^.$/u;

/** Returns the cursor position after `event` if it inserts or deletes exactly one character. */
export function getPositionAfterKeystroke(event: TextDocumentChangeEvent): Position | undefined {
  const [change, ...otherChanges] = event.contentChanges;
  const isUndoOrRedo = event.reason !== undefined;
  if (!change || otherChanges.length > 0 || isUndoOrRedo) return undefined;

  const isDeletion = change.rangeLength === 1 && change.text === "";
  if (isDeletion) return change.range.start;
  const isInsertion = change.rangeLength === 0 && SINGLE_CHARACTER_PATTERN.test(change.text);
  return isInsertion ? change.range.start.translate(0, change.text.length) : undefined;
}
