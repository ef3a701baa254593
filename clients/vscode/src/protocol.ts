// The messages that Penline adds to the Language Server Protocol, and the fields used here.
import type { TextDocument } from "vscode";
import {
  NotificationType,
  type Range,
  RequestType,
  type TextDocumentIdentifier,
  type TextDocumentPositionParams,
  type TextEdit,
} from "vscode-languageclient/node";

export type Settings = Record<string, unknown>;
export type Code = [name: string, description: string];
type WithProgress<Params> = Params & { workDoneToken: string };

interface DocumentParams {
  textDocument: TextDocumentIdentifier;
}

export interface StatusSummary {
  kind: "ready" | "warning" | "busy" | "unloaded" | "error" | "off" | "snoozed" | "excluded";
  label: string;
  tooltip: string;
}

/** The effective settings and status of one document, with all configuration layers merged. */
export interface DocumentState {
  enabled: boolean;
  language_enabled: boolean;
  snoozed: boolean;
  eagerness: string;
  style: string;
  styles: [name: string, description: string][];
  pack: string;
  codes: string[];
  voice: string;
  actions: [name: string, title: string][];
  summary: StatusSummary;
}

export interface Explanation {
  reason: string;
  message: string;
}

export interface ProposalParams extends DocumentParams {
  range: Range;
  /** An action name or a multi-word instruction for a rewrite. It is absent for a draft. */
  action?: string;
  elaborate?: boolean;
}

export interface Proposal {
  id: number;
  title: string;
  segments: [kind: "same" | "removed" | "added", text: string][];
  note: string;
  /** For a draft, the outline items that each sentence covers. */
  legend: string[];
}

export interface Rejection {
  /** The message to display. */
  refused: string;
  code: string;
}

export type ProposalResult = Proposal | Rejection;

interface VersionedEdits {
  version: number;
  edits: TextEdit[];
}

export interface PackCatalog {
  /** The name of the active pack. */
  pack: string;
  packs: { name: string; codes: Code[] }[];
  voices: [name: string, description: string][];
}

export interface TrainingSource {
  paths: string[];
  /** Whether to train on the user's commit messages in `paths` instead of on the files. */
  git: boolean;
}

interface LearnParams extends TrainingSource {
  name: string;
  minutes: number;
}

/** The command that the server's code actions execute. */
export const RUN_REWRITE_COMMAND = "penline.runRewrite";

export const CursorNotification = new NotificationType<TextDocumentPositionParams>(
  "penline/cursor",
);
export const DismissedNotification = new NotificationType<TextDocumentPositionParams>(
  "penline/dismissed",
);
/** Signals that the model's status has changed. `StateRequest` returns the text to display. */
export const StatusNotification = new NotificationType<unknown>("penline/status");

export const WhyRequest = new RequestType<TextDocumentPositionParams, Explanation, void>(
  "penline/why",
);
export const ChooseRequest = new RequestType<{ settings: Settings }, null, void>("penline/choose");
export const SnoozeRequest = new RequestType<{ minutes: number }, null, void>("penline/snooze");
export const StateRequest = new RequestType<DocumentParams, DocumentState, void>("penline/state");
export const PacksRequest = new RequestType<DocumentParams, PackCatalog, void>("penline/packs");
export const LearnRequest = new RequestType<
  WithProgress<LearnParams>,
  { summary: string } | Rejection,
  void
>("penline/learn");
export const RewriteRequest = new RequestType<WithProgress<ProposalParams>, ProposalResult, void>(
  "penline/rewrite",
);
export const DraftRequest = new RequestType<WithProgress<ProposalParams>, ProposalResult, void>(
  "penline/draft",
);
export const RetryRequest = new RequestType<WithProgress<{ id: number }>, ProposalResult, void>(
  "penline/retry",
);
export const AcceptRequest = new RequestType<{ id: number }, VersionedEdits | Rejection, void>(
  "penline/accept",
);

/** Without a `document`, the URI matches no open document, so no project settings apply. */
export function toDocumentParams(document: TextDocument | undefined): DocumentParams {
  return { textDocument: { uri: document?.uri.toString() ?? "untitled:" } };
}
