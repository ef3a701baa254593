// Shows a cancellable progress notification for a long-running request.
import { randomUUID } from "node:crypto";
import { type CancellationToken, ProgressLocation, window } from "vscode";
import { type LanguageClient, WorkDoneProgress } from "vscode-languageclient/node";
import { escapeLinks } from "./notifications";

export type RequestSender<Result> = (
  workDoneToken: string,
  cancellationToken: CancellationToken,
) => Promise<Result>;

/** Returns the result of `sendRequest`, or `undefined` if the user cancels it. */
export function sendWithProgress<Result>(
  client: LanguageClient,
  title: string,
  sendRequest: RequestSender<Result>,
): Thenable<Result | undefined> {
  const options = { location: ProgressLocation.Notification, title, cancellable: true };
  return window.withProgress(options, async (progress, cancellationToken) => {
    const workDoneToken = randomUUID();
    let displayedPercentage = 0;
    const subscription = client.onProgress(WorkDoneProgress.type, workDoneToken, (report) => {
      const message = escapeLinks(report.message ?? "");
      const percentage = report.kind === "end" ? undefined : report.percentage;
      if (percentage === undefined || percentage <= displayedPercentage) {
        progress.report({ message });
      } else {
        // The protocol reports a total, whereas VS Code expects a positive increment.
        progress.report({ message, increment: percentage - displayedPercentage });
        displayedPercentage = percentage;
      }
    });
    try {
      const result = await sendRequest(workDoneToken, cancellationToken);
      return cancellationToken.isCancellationRequested ? undefined : result;
    } catch (error) {
      if (cancellationToken.isCancellationRequested) return undefined;
      throw error;
    } finally {
      subscription.dispose();
    }
  });
}
