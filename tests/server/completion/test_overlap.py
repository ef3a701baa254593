import pytest

from tests.server.harness import FakeEditor, check_ghost_text, run_in_event_loop


@pytest.mark.parametrize(
    ("marked_text", "model_output", "expected"),
    [
        ("The results were incon‸", "clusive", "clusive"),
        ("Результаты неубед‸", "ительны", "ительны"),
        ("结果‸确", "不明", "不明"),
        ("结果‸", "不\ufffd", "不"),
        ("Thanks for your‸", " help", " help"),
        ("Thanks for your ‸", " help ", "help"),
        ("It was‸", "...", ""),
        ("It was‸", " … ", ""),
        ("It was‸", "<|endoftext|>Chapter", ""),
        ("It was‸", " fine<|im_end|> user", " fine"),
        ("It was fine‸", ".", "."),
        ("We ran it ‸ on two machines.", "twice on two machines.", "twice"),
        ("We ran it ‸ on two machines.", "twice on", "twice"),
        ("We ran it ‸ on two machines.", "twice on two machines. Then", "twice"),
        ("We ran it ‸ on two machines.", "on two machines.", ""),
        ("We ran it ‸ on two machines.", "on Monday", "on Monday"),
        ("We ran it ‸ on two machines.", "upon", "upon"),
        ("We ran it ‸on two machines.", "twice", "twice "),
        ("We ran it‸.", " twice.", " twice"),
        ("We ran it tw‸ice", "o", ""),
        ("\\emph{very ‸}", "large}", "large"),
        ("\\emph{very ‸}", "large} and more", "large"),
        ("(see ‸)", "figure (a)", "figure (a)"),
        ('He said "‸"', 'hello" and left', "hello"),
        ("‸", "Hello", ""),
    ],
)
def test_prose_suggestion_is_trimmed_to_surrounding_text(marked_text, model_output, expected):
    check_ghost_text(marked_text, model_output, expected)


@pytest.mark.parametrize(
    ("marked_text", "model_output", "expected"),
    [
        ("print(‸)", "len(x))", "len(x)"),
        ("print(‸)", '")")', '")"'),
        ("x = os.‸join(a)", "path.", "path."),
        ("if a:\n\tb()\nif c:‸", "\n    d()\n        e()", "\n\td()\n\t\te()"),
        ("if a:\n  b()\nif c:\n‸", "\td()", "  d()"),
        ("def f():\n    ‸\n    return x", "x = 1\n    return x", "x = 1"),
        ("f {‸\n}", "\n    g {\n    }\n}\nh", "\n    g {\n    }"),
    ],
)
def test_code_suggestion_is_trimmed_and_reindented(marked_text, model_output, expected):
    check_ghost_text(marked_text, model_output, expected, is_invoked=True, name="a.py")


@pytest.mark.parametrize(
    ("marked_text", "file_name", "expected_extent"),
    [
        ("if ready:‸", "a.py", "block"),
        ("x = 1\n  ‸", "a.py", "block"),
        ("x = ‸", "a.py", "line"),
        ("As follows:‸", "a.md", "paragraph"),
    ],
)
@run_in_event_loop
async def test_invoked_completion_extent_depends_on_language_and_line(
    marked_text, file_name, expected_extent
):
    editor = FakeEditor(marked_text, name=file_name, continuation="paragraph")
    context = await editor.get_request_context()
    assert context.is_code == (file_name == "a.py")
    assert editor.model.completion_requests[0].extent == expected_extent
