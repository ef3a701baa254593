// The entry point, which constructs the components and registers the commands.
import { commands, type ExtensionContext, window, workspace } from "vscode";
import { registerCursorReporter } from "./cursorReporter";
import { CursorTracker } from "./cursorTracker";
import { DiffPreview } from "./diffPreview";
import { InlineCompletionProvider } from "./inlineCompletion";
import { Installer } from "./installer";
import { showMenu } from "./menu";
import { PackCommands } from "./packCommands";
import { RUN_REWRITE_COMMAND } from "./protocol";
import { RewriteCommands } from "./rewriteCommands";
import { Server } from "./server";
import { SettingCommands } from "./settingCommands";
import { CONFIGURATION_SECTION, SERVER_PATH_SETTING } from "./settings";
import { StatusBar } from "./statusBar";
import { TriggerCommands } from "./triggerCommands";

const BUILTIN_REWRITE_ACTIONS = [
  "fix",
  "shorten",
  "expand",
  "simplify",
  "paraphrase",
  "formal",
  "casual",
  "style",
];

let activeServer: Server | undefined;

export function activate(context: ExtensionContext): void {
  const log = window.createOutputChannel("Penline", { log: true });
  const cursorTracker = new CursorTracker();
  const installer = new Installer(context, log);
  const server: Server = new Server(log, installer, {
    didChange: (event, next) => completionProvider.onDocumentChanged(event, next(event)),
    provideInlineCompletionItems: (document, position, { triggerKind }, token) =>
      completionProvider.provideItems({ document, position }, triggerKind, token),
    // The server would preview the rewrite in a message, so the client handles this command.
    executeCommand: (command, commandArguments, next) =>
      command === RUN_REWRITE_COMMAND
        ? void rewriteCommands.proposeEdit(commandArguments[0]).catch(showCommandError)
        : next(command, commandArguments),
  });
  const completionProvider = new InlineCompletionProvider(server, cursorTracker, log);
  const statusBar = new StatusBar(server, cursorTracker);
  const diffPreview = new DiffPreview();
  const settingCommands = new SettingCommands(server, cursorTracker, completionProvider, statusBar);
  const triggerCommands = new TriggerCommands(server, cursorTracker, completionProvider, statusBar);
  const packCommands = new PackCommands(server, cursorTracker, settingCommands);
  const rewriteCommands = new RewriteCommands(server, diffPreview);

  const handlersByCommandId: Record<string, (commandArgument: unknown) => Promise<void>> = {
    "penline.continueWriting": () => triggerCommands.continueWriting(),
    "penline.why": () => triggerCommands.showExplanation(),
    "penline.dismiss": () => completionProvider.dismissSuggestion(),
    "penline.toggle": () => settingCommands.toggleSuggestions(),
    "penline.toggleLanguage": () => settingCommands.toggleLanguage(),
    "penline.chooseEagerness": () => settingCommands.chooseEagerness(),
    "penline.chooseStyle": (style) => settingCommands.chooseStyle(style),
    "penline.snooze": (minutes) => settingCommands.snoozeSuggestions(minutes),
    "penline.chooseCodes": (codes) => packCommands.chooseCodes(codes),
    "penline.chooseVoice": (voice) => packCommands.chooseVoice(voice),
    "penline.learnVoice": () => packCommands.learnVoice(),
    "penline.rewrite": (action) => rewriteCommands.rewriteSelection(action),
    "penline.draft": () => rewriteCommands.draftFromSelection({ elaborate: false }),
    "penline.elaborate": () => rewriteCommands.draftFromSelection({ elaborate: true }),
    "penline.acceptRewrite": async () => diffPreview.submitDecision("accept"),
    "penline.retryRewrite": async () => diffPreview.submitDecision("retry"),
    "penline.rejectRewrite": async () => diffPreview.submitDecision("reject"),
    "penline.showMenu": () => showMenu(server, cursorTracker.getCursor()?.document),
    "penline.install": () => installer.installServer().then(() => server.restartProcess()),
    "penline.restart": () => server.restartProcess(),
    "penline.showLog": async () => log.show(true),
  };
  for (const action of BUILTIN_REWRITE_ACTIONS) {
    handlersByCommandId[`penline.rewrite.${action}`] = () =>
      rewriteCommands.rewriteSelection(action);
  }
  const refreshStatus = (): Promise<void> => statusBar.refreshStatus();

  context.subscriptions.push(
    ...Object.entries(handlersByCommandId).map(([commandId, handler]) =>
      commands.registerCommand(commandId, (argument) => handler(argument).catch(showCommandError)),
    ),
    workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration(SERVER_PATH_SETTING)) void server.restartProcess();
      else if (event.affectsConfiguration(CONFIGURATION_SECTION)) void server.sendSettings();
    }),
    server.onDidChange(refreshStatus),
    cursorTracker.onDidChangeDocument(refreshStatus),
    // The saved file may be a `.penline.toml` or a `.penlineignore`.
    workspace.onDidSaveTextDocument(refreshStatus),
    registerCursorReporter(server, cursorTracker),
    settingCommands,
    diffPreview,
    statusBar,
    cursorTracker,
    log,
  );
  activeServer = server;
  void server.restartProcess();
}

export function deactivate(): Promise<void> | undefined {
  return activeServer?.stopProcess();
}

/** Shows `error` as a notification. VS Code would show an uncaught one in a modal dialog. */
function showCommandError(error: Error): void {
  void window.showErrorMessage(error.message);
}
