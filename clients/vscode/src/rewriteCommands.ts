// The commands that request a rewrite or a draft, preview it and apply its edits.
import { type TextDocument, type TextEditor, window, workspace, WorkspaceEdit } from "vscode";
import type { LanguageClient } from "vscode-languageclient/node";
import { SUPPORTED_SCHEMES } from "./cursorTracker";
import type { DiffPreview } from "./diffPreview";
import { showInformation } from "./notifications";
import { type RequestSender, sendWithProgress } from "./progress";
import {
  AcceptRequest,
  DraftRequest,
  type ProposalParams,
  type ProposalResult,
  RetryRequest,
  RewriteRequest,
  toDocumentParams,
} from "./protocol";
import { pickOrInputValue } from "./quickPick";
import type { Server } from "./server";

const CUSTOM_INSTRUCTION_INPUT = {
  label: "Give an instruction",
  placeholder: "Put it in the past tense",
};
const REWRITE_OPERATION = {
  requestType: RewriteRequest,
  progressTitle: "Penline: rewriting",
  readyMessage: "Penline: the rewrite is ready.",
};
const DRAFT_OPERATION = {
  requestType: DraftRequest,
  progressTitle: "Penline: drafting",
  readyMessage: "Penline: the draft is ready.",
};

export class RewriteCommands {
  constructor(
    private readonly server: Server,
    private readonly diffPreview: DiffPreview,
  ) {}

  /** Runs the action `commandArgument` if that is a string, and otherwise prompts for an action. */
  async rewriteSelection(commandArgument: unknown): Promise<void> {
    const editor = getActiveEditor();
    const action =
      typeof commandArgument === "string"
        ? commandArgument
        : await this.pickAction(editor.document);
    if (!action) return;
    const selectionParams = await this.getSelectionParams(editor);
    await this.proposeEdit({ ...selectionParams, action });
  }

  async draftFromSelection(options: { elaborate: boolean }): Promise<void> {
    const selectionParams = await this.getSelectionParams(getActiveEditor());
    await this.proposeEdit({ ...selectionParams, ...options });
  }

  /** Requests and previews proposals for `params` until the user accepts or rejects one. */
  async proposeEdit(params: ProposalParams): Promise<void> {
    const client = await this.server.waitForClient();
    const document = workspace.textDocuments.find(
      ({ uri }) => uri.toString() === params.textDocument.uri,
    );
    if (!document) return;
    const operation = params.action ? REWRITE_OPERATION : DRAFT_OPERATION;
    let sendRequest: RequestSender<ProposalResult> = (workDoneToken, cancellationToken) =>
      client.sendRequest(operation.requestType, { ...params, workDoneToken }, cancellationToken);

    while (true) {
      const initialEditorState = serializeEditorState();
      const result = await sendWithProgress(client, operation.progressTitle, sendRequest);
      if (!result) return;
      if ("refused" in result) return showInformation(result.refused);
      // The diff editor takes the focus, so it needs confirmation if the user may be typing.
      if (serializeEditorState() !== initialEditorState) {
        const selectedButton = await window.showInformationMessage(
          operation.readyMessage,
          "Review",
        );
        if (!selectedButton) return;
      }
      const proposalId = result.id;
      const decision = await this.diffPreview.reviewProposal(result);
      if (decision === "accept") await applyProposal(client, document, proposalId);
      if (decision !== "retry") return;
      await window.showTextDocument(document).then(undefined, () => undefined);
      sendRequest = (workDoneToken, cancellationToken) =>
        client.sendRequest(RetryRequest, { id: proposalId, workDoneToken }, cancellationToken);
    }
  }

  private async getSelectionParams(editor: TextEditor): Promise<ProposalParams> {
    const client = await this.server.waitForClient();
    const range = client.code2ProtocolConverter.asRange(editor.selection);
    return { ...toDocumentParams(editor.document), range };
  }

  private async pickAction(document: TextDocument): Promise<string | undefined> {
    const { actions } = await this.server.getDocumentState(document);
    const items = actions.map(([name, title]) => ({ value: name, label: title }));
    return pickOrInputValue(items, "Rewrite", CUSTOM_INSTRUCTION_INPUT);
  }
}

function getActiveEditor(): TextEditor {
  const editor = window.activeTextEditor;
  if (editor && SUPPORTED_SCHEMES.includes(editor.document.uri.scheme)) return editor;
  throw new Error("No supported editor is active. Focus a file or a notebook cell, then retry.");
}

/** Returns a string that changes with the active document, its version and the selection. */
function serializeEditorState(): string {
  const editor = window.activeTextEditor;
  return JSON.stringify([editor?.document.uri, editor?.document.version, editor?.selection]);
}

async function applyProposal(
  client: LanguageClient,
  document: TextDocument,
  proposalId: number,
): Promise<void> {
  const result = await client.sendRequest(AcceptRequest, { id: proposalId });
  if ("refused" in result) return showInformation(result.refused);
  const workspaceEdit = new WorkspaceEdit();
  for (const { range, newText } of result.edits) {
    workspaceEdit.replace(document.uri, client.protocol2CodeConverter.asRange(range), newText);
  }
  // VS Code rejects the edit if the document changes after this version check.
  const isApplied =
    document.version === result.version && (await workspace.applyEdit(workspaceEdit));
  if (!isApplied)
    showInformation("The edit was not applied: the document changed or is read-only.");
}
