// Manages the `penline serve` process and its language client.
import { homedir } from "node:os";
import { commands, EventEmitter, type LogOutputChannel, type TextDocument, window } from "vscode";
import {
  CloseAction,
  DidChangeConfigurationNotification,
  ErrorAction,
  LanguageClient,
  type Middleware,
  RevealOutputChannelOn,
} from "vscode-languageclient/node";
import { SUPPORTED_SCHEMES } from "./cursorTracker";
import type { Installer } from "./installer";
import { type DocumentState, StateRequest, StatusNotification, toDocumentParams } from "./protocol";
import { resolveServerPath, ServerNotFoundError } from "./serverPath";
import {
  CONFIGURATION_SECTION,
  getConfiguredServerPath,
  getExplicitSettings,
  SERVER_PATH_SETTING,
} from "./settings";

const MAX_RESTART_COUNT = 3;

interface RecoveryAction {
  title: string;
  command: [commandId: string, ...commandArguments: string[]];
}

/** Logs the library's errors, such as "write EPIPE", without showing a notification. */
class LogOnlyLanguageClient extends LanguageClient {
  override error(message: string, data?: unknown): void {
    super.error(message, data, false);
  }
}

export class Server {
  /** The reason why the server cannot run, with the fix. */
  errorMessage: string | undefined;

  private readonly changeEmitter = new EventEmitter<void>();
  /** Fires when the connection state, the model's status or the settings change. */
  readonly onDidChange = this.changeEmitter.event;

  private languageClient: LanguageClient | undefined;
  /** Serializes starts and stops, so that at most one server process runs. */
  private lifecycleQueue: Promise<void> = Promise.resolve();

  constructor(
    private readonly log: LogOutputChannel,
    private readonly installer: Installer,
    private readonly middleware: Middleware,
  ) {}

  /** The language client, or `undefined` if it is not running. */
  get client(): LanguageClient | undefined {
    return this.languageClient?.isRunning() ? this.languageClient : undefined;
  }

  /** Returns the client after any pending start, or throws the reason why it is not running. */
  async waitForClient(): Promise<LanguageClient> {
    await this.lifecycleQueue;
    if (!this.client) throw new Error(this.errorMessage ?? "Penline's server is restarting.");
    return this.client;
  }

  async getDocumentState(document: TextDocument | undefined): Promise<DocumentState> {
    const client = await this.waitForClient();
    return client.sendRequest(StateRequest, toDocumentParams(document));
  }

  async sendSettings(): Promise<void> {
    await this.client?.sendNotification(DidChangeConfigurationNotification.type, {
      settings: { [CONFIGURATION_SECTION]: getExplicitSettings() },
    });
    this.changeEmitter.fire();
  }

  restartProcess(): Promise<void> {
    this.lifecycleQueue = this.stopProcess().then(() => this.startProcess());
    return this.lifecycleQueue;
  }

  stopProcess(): Promise<void> {
    this.lifecycleQueue = this.lifecycleQueue.then(async () => {
      const client = this.client;
      this.languageClient = undefined;
      this.errorMessage = undefined;
      await client?.dispose().catch((error) => this.log.warn(`Server shutdown failed: ${error}`));
    });
    return this.lifecycleQueue;
  }

  private async startProcess(): Promise<void> {
    try {
      // If the upgrade fails, for example offline, the installed version is used.
      await this.installer.upgradeServer().catch((error) => this.log.warn(String(error)));
      const serverPath = resolveServerPath(
        getConfiguredServerPath(),
        this.installer.binDirectory,
        this.log,
      );
      this.languageClient = this.createClient(serverPath);
      await this.languageClient
        .start()
        .catch(() => this.reportFailure(createExitError(serverPath)));
      // The settings may have changed during initialization.
      await this.sendSettings();
    } catch (error) {
      this.reportFailure(error instanceof Error ? error : new Error(String(error)));
    }
  }

  private createClient(serverPath: string): LanguageClient {
    let restartCount = 0;
    const client: LanguageClient = new LogOnlyLanguageClient(
      CONFIGURATION_SECTION,
      "Penline",
      { command: serverPath, args: ["serve"], options: { cwd: homedir() } },
      {
        documentSelector: SUPPORTED_SCHEMES.map((scheme) => ({ scheme })),
        initializationOptions: getExplicitSettings,
        middleware: this.middleware,
        outputChannel: this.log,
        revealOutputChannelOn: RevealOutputChannelOn.Never,
        initializationFailedHandler: () => false,
        errorHandler: {
          error: () => ({ action: ErrorAction.Continue, handled: true }),
          closed: () => {
            if (client.initializeResult && restartCount < MAX_RESTART_COUNT) {
              restartCount++;
              return { action: CloseAction.Restart, handled: true };
            }
            this.reportFailure(createExitError(serverPath));
            return { action: CloseAction.DoNotRestart, handled: true };
          },
        },
      },
    );
    client.onNotification(StatusNotification, () => this.changeEmitter.fire());
    client.onDidChangeState(() => this.changeEmitter.fire());
    return client;
  }

  /** Logs and shows `error`, unless a failure has been reported since the last restart. */
  private reportFailure(error: Error): void {
    if (this.errorMessage) return;
    this.errorMessage = error.message;
    this.log.error(error.message);
    this.changeEmitter.fire();
    void showRecoveryActions(error);
  }
}

function createExitError(serverPath: string): Error {
  return new Error(
    `Penline's server (${serverPath}) stopped. See the log, or run "penline doctor" in a terminal.`,
  );
}

async function showRecoveryActions(error: Error): Promise<void> {
  const actions: RecoveryAction[] = [
    error instanceof ServerNotFoundError
      ? { title: "Install", command: ["penline.install"] }
      : { title: "Try Again", command: ["penline.restart"] },
    { title: "Set Path", command: ["workbench.action.openSettings", SERVER_PATH_SETTING] },
    { title: "Show Log", command: ["penline.showLog"] },
  ];
  const selectedAction = await window.showErrorMessage(error.message, ...actions);
  if (selectedAction) await commands.executeCommand(...selectedAction.command);
}
