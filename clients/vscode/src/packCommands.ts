// The commands that select control codes and voices, and that train a voice.
import { type Uri, window, workspace } from "vscode";
import type { CursorTracker } from "./cursorTracker";
import { sendWithProgress } from "./progress";
import {
  type Code,
  LearnRequest,
  type PackCatalog,
  PacksRequest,
  toDocumentParams,
  type TrainingSource,
} from "./protocol";
import { escapeIcons, pickOrInputValue } from "./quickPick";
import type { Server } from "./server";
import type { SettingCommands } from "./settingCommands";

const TRAINING_DURATIONS = [
  { label: "Quick", description: "Learns your phrases in seconds", minutes: 0 },
  { label: "10 minutes", description: "Also fine-tunes the model, in the background", minutes: 10 },
  { label: "1 hour", description: "For a large corpus", minutes: 60 },
];
const VOICE_NAME_PATTERN = /^[\p{L}\d_-]*$/u;
/** The value that selects no code or no voice. */
const NONE_VALUE = "none";

export class PackCommands {
  constructor(
    private readonly server: Server,
    private readonly cursorTracker: CursorTracker,
    private readonly settingCommands: SettingCommands,
  ) {}

  /** Sets `codes` from `commandArgument` if that is a string, or prompts for a pack and codes. */
  async chooseCodes(commandArgument: unknown): Promise<void> {
    if (typeof commandArgument === "string") return this.setCodes(parseCodes(commandArgument));
    const { pack: currentPackName, packs } = await this.fetchCatalog();
    const items = packs.map((pack) => ({
      pack,
      label: pack.name,
      description: escapeIcons(pack.codes.map(([codeName]) => codeName).join(", ")),
    }));
    const selectedItem =
      items.length > 1 ? await window.showQuickPick(items, { title: "Pack" }) : items[0];
    if (!selectedItem) return;

    const { pack } = selectedItem;
    const isCurrentPack = pack.name === currentPackName;
    const activeCodes = isCurrentPack ? (await this.settingCommands.getDocumentState()).codes : [];
    const selectedCodes = await pickCodes(pack.codes, activeCodes);
    if (!selectedCodes) return;
    if (!isCurrentPack) {
      // The server would otherwise report the previous codes as missing from the new pack.
      await this.setCodes([]);
      await this.settingCommands.applySetting(
        "pack",
        pack.name,
        (state) => state.pack === pack.name,
      );
    }
    await this.setCodes(selectedCodes);
  }

  /** Sets `voice` to `commandArgument` if that is a string, and otherwise prompts for a voice. */
  async chooseVoice(commandArgument: unknown): Promise<void> {
    if (typeof commandArgument === "string") return this.setVoice(commandArgument);
    const { voices } = await this.fetchCatalog();
    const learnItem = { label: "Learn a voice...", description: "" };
    const items = [
      { label: NONE_VALUE, description: "" },
      ...voices.map(([label, description]) => ({ label, description })),
      learnItem,
    ];
    const selectedItem = await window.showQuickPick(items, { title: "Voice" });
    if (selectedItem === learnItem) await this.learnVoice();
    else if (selectedItem) await this.setVoice(selectedItem.label);
  }

  async learnVoice(): Promise<void> {
    const source = await pickTrainingSource();
    if (!source) return;
    const voiceName = await promptForVoiceName();
    if (!voiceName) return;
    const duration = await window.showQuickPick(TRAINING_DURATIONS, { title: "Training time" });
    if (!duration) return;

    const params = { name: voiceName, ...source, minutes: duration.minutes };
    const client = await this.server.waitForClient();
    const title = `Penline: learning ${voiceName}`;
    const response = await sendWithProgress(client, title, (workDoneToken, cancellationToken) =>
      client.sendRequest(LearnRequest, { ...params, workDoneToken }, cancellationToken),
    );
    if (!response) return;
    if ("refused" in response) throw new Error(`Penline: ${response.refused}`);
    await this.setVoice(voiceName);
    void window.showInformationMessage(`Penline: ${response.summary} It is now your voice.`);
  }

  private setCodes(codes: string[]): Promise<void> {
    return this.settingCommands.applySetting(
      "codes",
      codes,
      (state) => state.codes.join() === codes.join(),
    );
  }

  private setVoice(voiceName: string): Promise<void> {
    return this.settingCommands.applySetting(
      "voice",
      voiceName,
      (state) => state.voice === voiceName,
    );
  }

  private async fetchCatalog(): Promise<PackCatalog> {
    const params = toDocumentParams(this.cursorTracker.getCursor()?.document);
    const client = await this.server.waitForClient();
    return client.sendRequest(PacksRequest, params);
  }
}

async function pickCodes(
  availableCodes: Code[],
  activeCodes: string[],
): Promise<string[] | undefined> {
  const items = [
    { value: NONE_VALUE, label: NONE_VALUE },
    ...availableCodes.map(([name, description]) => ({
      value: name,
      label: escapeIcons(name),
      description: escapeIcons(
        activeCodes.includes(name) ? `current: ${description}` : description,
      ),
    })),
  ];
  const exampleCodeName = availableCodes[0]?.[0];
  const codeList = await pickOrInputValue(items, "Codes", {
    label: "Mix codes, weights and a topic",
    placeholder: `${exampleCodeName}:0.5, topic:solar power`,
    initialValue: activeCodes.join(", "),
  });
  return codeList === undefined ? undefined : parseCodes(codeList);
}

/** Splits the comma-separated `codeList`, and drops entries that are empty or `none`. */
function parseCodes(codeList: string): string[] {
  return codeList
    .split(",")
    .map((code) => code.trim())
    .filter((code) => code !== "" && code !== NONE_VALUE);
}

function promptForVoiceName(): Thenable<string | undefined> {
  return window.showInputBox({
    title: "Voice name",
    placeHolder: "my-notes",
    validateInput: (name) =>
      VOICE_NAME_PATTERN.test(name) ? "" : "The name must contain only letters, digits, - and _.",
  });
}

async function pickTrainingSource(): Promise<TrainingSource | undefined> {
  const workspaceUris = workspace.workspaceFolders?.map(({ uri }) => uri) ?? [];
  const getWorkspaceUris = async (): Promise<Uri[]> => workspaceUris;
  const workspaceItems = [
    { label: "The prose of this workspace", usesGitLog: false, getUris: getWorkspaceUris },
    { label: "My commit messages in this workspace", usesGitLog: true, getUris: getWorkspaceUris },
  ];
  const dialogItems = [
    { label: "Folders...", usesGitLog: false, getUris: () => pickPaths("directory") },
    { label: "Files...", usesGitLog: false, getUris: () => pickPaths("file") },
  ];
  const items = workspaceUris.length > 0 ? [...workspaceItems, ...dialogItems] : dialogItems;
  const selectedItem = await window.showQuickPick(items, { title: "Learn a voice from" });
  const uris = await selectedItem?.getUris();
  if (!selectedItem || !uris) return undefined;
  return { paths: uris.map(({ fsPath }) => fsPath), git: selectedItem.usesGitLog };
}

async function pickPaths(pathKind: "file" | "directory"): Promise<Uri[] | undefined> {
  return window.showOpenDialog({
    canSelectFolders: pathKind === "directory",
    canSelectFiles: pathKind === "file",
    canSelectMany: true,
  });
}
