"""Times every command and LSP feature on a small input and on one that is ten times as large.

    python -m tests.benchmarks.scaling FILE

FILE is prose of at least 30,000 characters, with 100 sentences that have no markup. The model host
is warm, and no input is used twice.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks import common

SMALL_SCALE = 1
LARGE_SCALE = 10
# These are the input sizes at a scale of 1.
DOCUMENT_CHARACTERS = 3000
GENERATED_TOKENS = 20
RETYPED_CHARACTERS = 30
OUTLINE_POINTS = 3

TRUNCATED_CHARACTERS = 8
"""A document's last sentence is truncated by this length, so that it has a completion."""
SENTENCE_PATTERN = re.compile(r"[A-Z][a-z ,'-]{40,160}\.")


class InputFactory:
    """Creates inputs from `text`. Each uses new sentences, which prevents prefix cache hits."""

    def __init__(self, text, output_directory):
        self.output_directory = output_directory
        self._text = text
        sentences = SENTENCE_PATTERN.findall(" ".join(text.split()))
        self._unused_sentences = iter(dict.fromkeys(sentences))

    def create_prose(self, sentence_count):
        return " ".join(next(self._unused_sentences) for _ in range(sentence_count))

    def create_jsonl(self, row_count):
        rows = [{"text": self.create_prose(1)} for _ in range(row_count)]
        return "".join(json.dumps(row) + "\n" for row in rows)

    def write_document(self, scale):
        """Write a Markdown file that ends in an incomplete sentence, and return its path."""
        first_sentence = self.create_prose(1)
        body = self._text[: DOCUMENT_CHARACTERS * scale]
        incomplete_sentence = self.create_prose(1)[:-TRUNCATED_CHARACTERS]
        path = Path(self.output_directory, f"{time.monotonic_ns()}.md")
        path.write_text(f"{first_sentence}\n\n{body}\n\n{incomplete_sentence}", "utf-8")
        return path


def create_outline(scale, subject):
    return "\n".join(
        f"- {subject} {index + scale} finished by team {index % 7}"
        for index in range(OUTLINE_POINTS * scale)
    )


def run_command(*arguments, stdin_text=""):
    """Run the CLI with `arguments`. A failure is printed, so that the other cases still run."""
    command = [*common.PENLINE_COMMAND, *map(str, arguments)]
    result = subprocess.run(command, input=stdin_text.encode(), capture_output=True)
    if result.returncode != 0:
        error_output = result.stderr.decode().strip()
        print(f"{arguments[0]} failed with exit code {result.returncode}: {error_output}")


def create_cli_cases(inputs):
    """Return a function of the input scale for each command."""
    return {
        "complete": lambda scale: run_command("complete", inputs.write_document(scale)),
        "complete --ask": lambda scale: run_command(
            "complete", inputs.write_document(scale), "--ask"
        ),
        "generate": lambda scale: run_command(
            "generate", "--max-tokens", GENERATED_TOKENS * scale, stdin_text=inputs.create_prose(1)
        ),
        "generate --jsonl": lambda scale: run_command(
            "generate", "--jsonl", "--max-tokens=8", stdin_text=inputs.create_jsonl(scale)
        ),
        "rewrite fix": lambda scale: run_command(
            "rewrite", "fix", stdin_text=inputs.create_prose(scale)
        ),
        "rewrite shorten": lambda scale: run_command(
            "rewrite", "shorten", stdin_text=inputs.create_prose(scale)
        ),
        "draft, points": lambda scale: run_command(
            "draft", stdin_text=create_outline(scale, "task")
        ),
        "draft, titles": lambda scale: run_command(
            "draft", "--jsonl", stdin_text='{"title": "Tea"}\n' * scale
        ),
        "measure": lambda scale: run_command(
            "measure", inputs.write_document(1), "--characters", RETYPED_CHARACTERS * scale
        ),
        "learn": lambda scale: run_command("learn", f"voice{scale}", inputs.write_document(scale)),
        "packs export": lambda scale: run_command(
            "packs", "export", f"voice{scale}", inputs.output_directory
        ),
        "packs": lambda _: run_command("packs"),
        "status": lambda _: run_command("status"),
        "doctor": lambda _: run_command("doctor"),
    }


def create_lsp_cases(inputs, client: common.LspClient):
    """Return a function of the input scale for each LSP feature."""

    def open_and_request(scale, send_request, *arguments):
        client.open_document("a.md", inputs.write_document(scale).read_text("utf-8"))
        send_request(*arguments)

    return {
        "LSP open, keystroke": lambda scale: open_and_request(scale, client.type_text, "e"),
        "LSP open, invoke": lambda scale: open_and_request(
            scale, client.type_text, "", common.TRIGGER_INVOKED
        ),
        "LSP code actions": lambda scale: open_and_request(scale, client.request_code_actions),
        "LSP rewrite": lambda scale: client.request_rewrite("fix", inputs.create_prose(scale)),
        "LSP draft": lambda scale: client.request_draft(create_outline(scale, "job")),
    }


def main():
    text = Path(sys.argv[1]).read_text("utf-8")
    with common.use_temporary_home(), tempfile.TemporaryDirectory() as output_directory:
        client = common.LspClient()
        inputs = InputFactory(text, output_directory)
        cases = create_cli_cases(inputs) | create_lsp_cases(inputs, client)
        # These two commands load the completion model and the rewrite model.
        common.run_penline("demo")
        run_command("rewrite", "fix", stdin_text=inputs.create_prose(1))
        for label, run_case in cases.items():
            small_seconds = common.measure_seconds(run_case, SMALL_SCALE)
            large_seconds = common.measure_seconds(run_case, LARGE_SCALE)
            ratio = large_seconds / small_seconds
            print(
                f"{label:20}{small_seconds:7.2f} s{large_seconds:7.2f} s{ratio:6.1f}x", flush=True
            )
        client.close()


if __name__ == "__main__":
    main()
