import pytest

from paddock.domain.errors import Refused
from paddock.domain.patch.diff import MAX_FILES, read_patch

NAMES = "--- a/x.py\n+++ b/x.py\n"
HUNK = "@@ -1,2 +1,2 @@\n keep\n-old\n+new\n"
EPOCH = "\t1970-01-01 00:00:00.000000000 +0000"


@pytest.mark.parametrize(
    ("hunk", "lines"),
    [
        ("@@ -1 +1 @@\n--- a/y\n+++ b/y\n", ("--- a/y", "+++ b/y")),
        ("@@ -1,3 +1,3 @@\n\n-old\n+new\n", (" ", "-old", "+new", " ")),
        ("@@ -1 +1 @@\n-a\n+b\n\\ No newline at end of file\n", ("-a", "+b", "\\ No newline at end of file")),
        ("@@ -1 +1 @@\n-a\x0cb\n+a\u2028b\n-- \n2.39.5\n", ("-a\x0cb", "+a\u2028b")),
    ],
    ids=["like-a-header", "stripped-context", "no-newline", "odd-breaks-and-signature"],
)
def test_a_hunk_holds_the_lines_that_its_header_counts(hunk, lines):
    (file,) = read_patch((NAMES + hunk).encode())
    assert [hunk.lines for hunk in file.hunks] == [lines]


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (f"--- a/x.py{EPOCH}\n+++ b/x.py\n@@ -0,0 +1 @@\n+new\n", None, "b/x.py"),
        (f"--- a/x.py\n+++ b/x.py{EPOCH}\n@@ -1 +0,0 @@\n-old\n", "a/x.py", None),
        (f"--- a/x.py{EPOCH}\n+++ b/x.py\n{HUNK}", "a/x.py", "b/x.py"),
        ("diff --git a/my b/x b/my b/x\nnew file mode 100644\n", None, "b/my b/x"),
        ('diff --git "a/\\303\\251" "b/\\303\\251"\ndeleted file mode 100644\n', "a/é", None),
    ],
    ids=["created", "deleted", "dated-1970", "spaces", "quoted"],
)
def test_a_side_is_absent_only_where_the_file_is(text, old, new):
    (file,) = read_patch(text.encode())
    assert (file.old, file.new) == (old, new)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n\n", "is empty"),
        (HUNK, "Line 1 .* belongs to no file"),
        (NAMES, "x.py: a hunk should start at line 3"),
        ("diff --git a/x.py b/x.py\nindex 1..2 100644\n", "holds no change"),
        (NAMES + HUNK.replace("+new", "new"), "x.py: hunk 1 .* breaks off at line 6"),
        (NAMES + HUNK + "+more\n", "x.py: hunk 1 .* more lines than its header says, at line 7"),
        (NAMES + HUNK + " keep\n+more\n", "x.py: hunk 1 .* more lines than its header says, at line 8"),
        (NAMES + HUNK + "Only in b/vllm: new.py\n", "leaves out b/vllm/new.py. Write it with `diff -ruN`"),
        pytest.param((NAMES + HUNK) * (MAX_FILES + 1), "more than 300 files", id="many"),
    ],
)
def test_a_damaged_patch_is_refused_with_the_place(text, cause):
    with pytest.raises(Refused, match=cause):
        read_patch(text.encode())


@pytest.mark.parametrize("colour", ["\x1b[1m", "\x1b[38;2;255;136;0m"])
def test_a_patch_in_any_colours_is_the_same_patch(colour):
    coloured = "".join(f"{colour}{line}\x1b[m\n" for line in (NAMES + HUNK).splitlines())
    assert read_patch(coloured.encode()) == read_patch((NAMES + HUNK).encode())
