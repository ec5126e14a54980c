"""Patches as people really send them: from any folder, in colour, or through a chat."""

import io
import re
import textwrap

import pytest

from paddock.services.contest.gates import check_patch
from paddock.services.contest.submissions import receive

PLAIN = """--- a/vllm/utils/math_utils.py
+++ b/vllm/utils/math_utils.py
@@ -27,3 +27,3 @@
-    return (x // y) * y
+    return x - x % y
\x20
\x20
"""
SAME = {
    "made in its own folder": PLAIN.replace("vllm/utils/", ""),
    "coloured": re.sub(r"(?m)^(.+)$", "\x1b[1;38;5;208m\\1\x1b[m", PLAIN),
    "fenced and trimmed": f"Try this:\n```diff\n{PLAIN.rstrip()}\n```\nIt is faster.",
    "padded by a terminal": "".join(f"{line:80}\n" for line in PLAIN.splitlines()),
    "indented": textwrap.indent(PLAIN, "    "),
    "quoted in a mail": "".join(f"> {line}".rstrip() + "\n" for line in PLAIN.splitlines()),
}


@pytest.fixture
def check(contest, campaign):
    return lambda text: check_patch(contest, campaign, receive(io.BytesIO(text.encode()), "my.patch"))


def test_what_has_one_reading_is_the_same_patch(check):
    expected = check(PLAIN).fingerprint
    assert expected and {name: check(text).fingerprint for name, text in SAME.items()} == dict.fromkeys(SAME, expected)


def test_what_has_not_is_rejected_with_its_cause(check):
    anywhere = "--- a/utils.py\n+++ b/utils.py\n@@ -1 +1,2 @@\n # SPDX-License-Identifier: Apache-2.0\n+x = 1\n"
    assert "could be in any of" in check(anywhere).reason
    assert "Send the file itself" in check(PLAIN.replace("-    return", "-\xa0\xa0\xa0\xa0return")).reason
