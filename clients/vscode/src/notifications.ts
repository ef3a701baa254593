// Displays notifications that can contain text from a project or a model.
import { window } from "vscode";

/** Inserts a zero-width space, since a notification renders `[label](command:...)` as a link. */
export function escapeLinks(text: string): string {
  return text.replaceAll("](", "]\u200b(");
}

export function showInformation(message: string): void {
  void window.showInformationMessage(escapeLinks(`Penline: ${message}`));
}
