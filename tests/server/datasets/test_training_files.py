from penline.datasets.labelled_rows import read_labelled_rows


def test_disabled_files_in_a_directory_are_skipped_and_reported(tmp_path):
    (tmp_path / "public.md").write_text("A public note.")
    (tmp_path / "diary.md").write_text("<!-- penline: enabled=false -->\n\nA private note.")
    (tmp_path / "draft.md").write_text("An unpublished note.")
    (tmp_path / ".penline.toml").write_text('[[overrides]]\npath = "draft.md"\nenabled = false\n')
    problems = []
    rows = read_labelled_rows(tmp_path, None, problems.append)
    assert [row.text for row in rows] == ["A public note."]
    assert [problem.message for problem in problems] == [
        f"{tmp_path / name}: `enabled` is false." for name in ("diary.md", "draft.md")
    ]
