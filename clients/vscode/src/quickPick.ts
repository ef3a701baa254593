// A quick pick that also accepts free-form input.
import { window } from "vscode";

interface ValueItem {
  label: string;
  description?: string;
  value: string;
}

interface CustomInput {
  label: string;
  placeholder: string;
  initialValue?: string;
}

/** Escapes `$(`, which starts an icon in quick pick labels and status bar items. */
export function escapeIcons(text: string): string {
  return text.replaceAll("$(", "\\$(");
}

/** Returns the value selected from `items`, or the text entered after selecting `customInput`. */
export async function pickOrInputValue(
  items: ValueItem[],
  title: string,
  customInput: CustomInput,
): Promise<string | undefined> {
  const customItem: ValueItem = { label: `${customInput.label}...`, value: "" };
  const selectedItem = await window.showQuickPick([...items, customItem], { title });
  if (selectedItem !== customItem) return selectedItem?.value;
  const inputText = await window.showInputBox({
    title: customInput.label,
    placeHolder: customInput.placeholder,
    value: customInput.initialValue ?? "",
  });
  return inputText?.trim() || undefined;
}
