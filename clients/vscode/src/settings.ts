// Reads and writes the `penline.*` settings.
import { ConfigurationTarget, workspace } from "vscode";
import manifest from "../package.json";
import type { Settings } from "./protocol";

export const CONFIGURATION_SECTION = "penline";
export const SERVER_PATH_SETTING = "penline.server_path";

const SETTING_SCHEMAS: Record<string, { scope?: string }> =
  manifest.contributes.configuration.properties;

/**
 * Returns only explicitly set values, so that the editor's defaults never override `config.toml`.
 *
 * Workspace values are nested under `workspace`, which the server restricts like a project file.
 */
export function getExplicitSettings(): Settings {
  const userSettings = readSettings("globalValue");
  const workspaceSettings = readSettings("workspaceValue");
  const hasWorkspaceSettings = Object.keys(workspaceSettings).length > 0;
  return hasWorkspaceSettings ? { ...userSettings, workspace: workspaceSettings } : userSettings;
}

export function getConfiguredServerPath(): string {
  const userValue = workspace.getConfiguration().inspect(SERVER_PATH_SETTING)?.globalValue;
  return String(userValue ?? "").trim();
}

/** Saves `value` in the workspace settings if they define `key`, and otherwise in the user's. */
export async function saveSetting(key: string, value: unknown): Promise<void> {
  const configuration = workspace.getConfiguration(CONFIGURATION_SECTION);
  const { globalValue, workspaceValue } = configuration.inspect(key) ?? {};
  const isSetInWorkspace = isRecord(value)
    ? isRecord(workspaceValue) && Object.keys(value).some((entryKey) => entryKey in workspaceValue)
    : workspaceValue !== undefined;
  await configuration.update(
    key,
    mergeValues(isSetInWorkspace ? workspaceValue : globalValue, value),
    isSetInWorkspace ? ConfigurationTarget.Workspace : ConfigurationTarget.Global,
  );
}

/** Returns the server's settings that are set in `layer`. A workspace cannot set machine scope. */
function readSettings(layer: "globalValue" | "workspaceValue"): Settings {
  const configuration = workspace.getConfiguration(CONFIGURATION_SECTION);
  const settings: Settings = {};
  for (const [settingId, { scope }] of Object.entries(SETTING_SCHEMAS)) {
    const isAllowedInLayer = layer === "globalValue" || scope !== "machine";
    if (!isAllowedInLayer || settingId === SERVER_PATH_SETTING) continue;
    const key = settingId.slice(`${CONFIGURATION_SECTION}.`.length);
    const value = configuration.inspect(key)?.[layer];
    if (value !== undefined && value !== null) settings[key] = value;
  }
  return settings;
}

/** Merges two records by key. Any other non-null `newValue` replaces `baseValue`. */
function mergeValues(baseValue: unknown, newValue: unknown): unknown {
  if (isRecord(baseValue) && isRecord(newValue)) return { ...baseValue, ...newValue };
  return newValue ?? baseValue;
}

function isRecord(value: unknown): value is object {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
