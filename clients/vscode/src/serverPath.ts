// Resolves the path of the `penline` executable. No workspace setting or file affects the result.
import { accessSync, constants, statSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, isAbsolute, join } from "node:path";
import type { LogOutputChannel } from "vscode";

export class ServerNotFoundError extends Error {}

export function getExecutableName(commandName: string): string {
  return process.platform === "win32" ? `${commandName}.exe` : commandName;
}

export function findExecutablesOnPath(commandName: string): string[] {
  return getCandidatePaths(getPathDirectories(), commandName).filter(isExecutable);
}

/** Returns `configuredPath` if it is set, and otherwise the first executable in the search path. */
export function resolveServerPath(
  configuredPath: string,
  venvBinDirectory: string,
  log: LogOutputChannel,
): string {
  if (configuredPath) return resolveConfiguredPath(configuredPath, log);

  const directoriesBySource = {
    PATH: getPathDirectories(),
    "a user directory": getUserBinDirectories(),
    "the extension's virtual environment": [venvBinDirectory],
  };
  for (const [source, directories] of Object.entries(directoriesBySource)) {
    for (const candidatePath of getCandidatePaths(directories, "penline")) {
      if (probeCandidatePath(candidatePath, source, log)) return candidatePath;
    }
  }
  throw new ServerNotFoundError(
    "Penline's server was not found. Install it, or set penline.server_path.",
  );
}

function resolveConfiguredPath(configuredPath: string, log: LogOutputChannel): string {
  const expandedPath = configuredPath.replace(/^~(?=[/\\])/, () => homedir());
  if (!isAbsolute(expandedPath)) {
    throw new Error(`penline.server_path must be an absolute path, but it is ${configuredPath}.`);
  }
  if (!probeCandidatePath(expandedPath, "penline.server_path", log)) {
    throw new ServerNotFoundError(
      `Penline's server was not found at ${expandedPath}. Correct or clear penline.server_path.`,
    );
  }
  return expandedPath;
}

/** Returns whether `path` is executable, and logs the result with the `source` of the path. */
function probeCandidatePath(path: string, source: string, log: LogOutputChannel): boolean {
  const isFound = isExecutable(path);
  log.info(`Searching for the server in ${source}: ${path}: ${isFound ? "found" : "not found"}`);
  return isFound;
}

/** Skips relative `directories`, which would resolve against the working directory. */
function getCandidatePaths(directories: string[], commandName: string): string[] {
  return directories
    .filter((directory) => isAbsolute(directory))
    .map((directory) => join(directory, getExecutableName(commandName)));
}

function getPathDirectories(): string[] {
  return (process.env.PATH ?? "").split(delimiter);
}

/** Returns the directories that are often missing from `PATH` when a desktop starts the editor. */
function getUserBinDirectories(): string[] {
  return [
    join(homedir(), ".local", "bin"),
    process.env.XDG_BIN_HOME ?? "",
    process.env.PIPX_BIN_DIR ?? "",
    join(homedir(), "bin"),
  ];
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
