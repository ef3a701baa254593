// Installs the server from the sources bundled with the extension into a virtual environment.
import { spawn } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { type ExtensionContext, type LogOutputChannel, ProgressLocation, window } from "vscode";
import { findExecutablesOnPath, getExecutableName } from "./serverPath";

const PYTHON_COMMAND_NAMES = ["python3", "python", "python3.15", "py"];
const PYTHON_CHECK_SCRIPT = "import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 15))";
const CHECKSUM_FILE_NAME = "STAMP";

export class Installer {
  private readonly venvDirectory: string;
  private readonly sourceDirectory: string;
  private pendingInstallation: Thenable<void> | undefined;

  constructor(
    context: ExtensionContext,
    private readonly log: LogOutputChannel,
  ) {
    this.venvDirectory = join(context.globalStorageUri.fsPath, "server");
    this.sourceDirectory = context.asAbsolutePath(join("dist", "server"));
  }

  /** The directory that contains the `penline` executable after installation. */
  get binDirectory(): string {
    return join(this.venvDirectory, process.platform === "win32" ? "Scripts" : "bin");
  }

  /** Reinstalls the server if its checksum differs from that of the bundled sources. */
  async upgradeServer(): Promise<void> {
    if (!existsSync(join(this.venvDirectory, CHECKSUM_FILE_NAME))) return;
    const isOutdated = readChecksum(this.venvDirectory) !== readChecksum(this.sourceDirectory);
    if (isOutdated) await this.installServer();
  }

  /** Installs the server. Concurrent calls share one installation. */
  async installServer(): Promise<void> {
    const title = "Penline: installing the server";
    const options = { location: ProgressLocation.Notification, title, cancellable: true };
    this.pendingInstallation ??= window.withProgress(options, async (progress, token) => {
      const abortController = new AbortController();
      token.onCancellationRequested(() => abortController.abort());
      const basePython = await this.findPython(abortController.signal);
      progress.report({ message: "this takes minutes and up to 6 GB. The log shows progress." });
      if (!(await this.installIntoVenv(basePython, abortController.signal))) {
        throw new Error("Installing Penline's server failed. Run Penline: Show Log for the cause.");
      }
      const checksum = readChecksum(this.sourceDirectory);
      writeFileSync(join(this.venvDirectory, CHECKSUM_FILE_NAME), checksum);
    });
    try {
      await this.pendingInstallation;
    } finally {
      this.pendingInstallation = undefined;
    }
  }

  private async findPython(signal: AbortSignal): Promise<string> {
    for (const pythonPath of PYTHON_COMMAND_NAMES.flatMap(findExecutablesOnPath)) {
      if (await this.runPython(pythonPath, ["-c", PYTHON_CHECK_SCRIPT], signal)) return pythonPath;
    }
    throw new Error("Penline requires Python 3.15 or later, with the venv module, on PATH.");
  }

  /** Returns whether the installation succeeded. `basePython` creates the venv if necessary. */
  private async installIntoVenv(basePython: string, signal: AbortSignal): Promise<boolean> {
    const venvPython = join(this.binDirectory, getExecutableName("python"));
    const checkArguments = ["-c", `import pip; ${PYTHON_CHECK_SCRIPT}`];
    if (!(await this.runPython(venvPython, checkArguments, signal))) {
      // A venv is bound to the interpreter that created it, so an outdated one is recreated.
      const venvArguments = ["-m", "venv", "--clear", this.venvDirectory];
      if (!(await this.runPython(basePython, venvArguments, signal))) return false;
    }
    return this.runPython(venvPython, ["-m", "pip", "install", this.sourceDirectory], signal);
  }

  /** Runs `pythonPath`, logs its output and returns whether its exit code is 0. */
  private runPython(
    pythonPath: string,
    pythonArguments: string[],
    signal: AbortSignal,
  ): Promise<boolean> {
    this.log.info(`Running ${pythonPath} ${pythonArguments.join(" ")}`);
    // `-P` keeps the working directory out of `sys.path`.
    const childProcess = spawn(pythonPath, ["-P", ...pythonArguments], {
      cwd: homedir(),
      signal,
      windowsHide: true,
    });
    for (const stream of [childProcess.stdout, childProcess.stderr]) {
      stream.on("data", (chunk) => this.log.info(String(chunk).trimEnd()));
    }
    return new Promise((resolve) => {
      childProcess.on("error", () => resolve(false));
      childProcess.on("close", (exitCode) => resolve(exitCode === 0));
    });
  }
}

function readChecksum(directory: string): string {
  return readFileSync(join(directory, CHECKSUM_FILE_NAME), "utf8");
}
