import pytest

from tests.server.harness import FakeEditor, check_ghost_text, run_in_event_loop


@pytest.fixture
def project_directory(tmp_path):
    files = {
        ".git/HEAD": "",
        ".penlineignore": "private*",
        "refs.BIB": "\ufeff@Article{knuth84,\r\n}\r\n@comment{nobody,}",
        "private.bib": "@book{knack,}",
        "text/intro.tex": "\\label{sec:intro}",
        "text/Project plan.md": "Ask @anna, not joe@andover.example.",
        "text/private plan.md": "",
    }
    for relative_path, text in files.items():
        path = tmp_path / relative_path
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")
    return tmp_path


@pytest.mark.parametrize(
    ("marked_text", "expected"),
    [
        ("\\cite{‸}", "knuth84"),
        ("\\citep[p. 3]{a, kn‸}", "uth84"),
        ("\\cite{zz‸}", ""),
        ("\\cite{knuth84‸}", ""),
        ("\\ref{‸}", "sec:intro"),
        ("\\eqref{eq‸} \\label{eq:1}", ":1"),
        ("[text](Pro‸)", "ject%20plan.md"),
        ("[text](../r‸)", "efs.BIB"),
        ("[text](priv‸)", ""),
        ("[text](https://‸)", ""),
        ("## Set it up\n[text](#‸)", "set-it-up"),
        ("[[Proj‸", "ect plan"),
        ("Thanks @an‸", "na"),
        ("[@kn‸]", "uth84"),
        ("Write to joe@an‸", "made-up"),
    ],
)
def test_reference_completes_only_to_existing_targets(project_directory, marked_text, expected):
    check_ghost_text(marked_text, "made-up", expected, name=project_directory / "text/a.md")


@pytest.mark.parametrize(
    ("model_output", "expected"),
    [(" in \\cite{smith}", " in \\cite{"), (" by @bob", " by"), (" [here](x.md)", " [here](")],
)
def test_suggestion_is_truncated_before_reference_name(model_output, expected):
    check_ghost_text("As shown‸", model_output, expected)


@run_in_event_loop
async def test_model_ranks_labels_from_open_documents():
    editor = FakeEditor("\\label{one} \\ref{‸}", name="a.tex")
    editor.open_document("b.tex", "\\label{two}")
    editor.model.probability = 0.3
    assert await editor.get_reason() == "unsure"
    completion = await editor.request_completion(is_invoked=True)
    assert completion.texts == ["two", "one"]


@pytest.mark.parametrize(
    ("typed_prefix", "model_output", "expected"),
    [
        ("", "https://docs.example.org/stable/made/up", "https://docs.example.org/stable/"),
        ("https://docs.ex", "ample.org/stab", "ample.org/"),
        ("https://docs.example.org/stable/Par", "ser.html", "ser"),
        ("https://docs.example.org/stable/Par", "ty.html", ""),
        ("https://", "invented.example", ""),
    ],
)
def test_url_suggestion_is_truncated_to_known_prefix(typed_prefix, model_output, expected):
    marked_text = f"[a](https://docs.example.org/stable/a.html)\n[Parser]({typed_prefix}‸"
    check_ghost_text(marked_text, model_output, expected)
