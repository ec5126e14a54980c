import subprocess

import pytest

from paddock.adapters.building.checkouts import Checkout
from paddock.adapters.servers import USUAL
from paddock.domain.errors import Refused


@pytest.fixture
def fork(tmp_path):
    """A release, and a clone of it with one more commit and an edit that is in none."""
    for folder in ("release", "my@fork"):
        (tmp_path / folder / "vllm").mkdir(parents=True)
        (tmp_path / folder / "vllm/__init__.py").write_text("released\n")

    def git(*words):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *words]
        subprocess.run(command, cwd=tmp_path / "my@fork", check=True, capture_output=True)

    for words in ("init", "add .", "commit -m release", "tag v0.31.0"):
        git(*words.split())
    (file := tmp_path / "my@fork/vllm/__init__.py").write_text("committed\n")
    git("commit", "-am", "change")
    file.write_text("edited\n")
    return tmp_path / "my@fork", git


@pytest.mark.parametrize(("ref", "text"), [("", "edited\n"), ("@HEAD", "committed\n"), ("@HEAD@{1}", None)])
def test_a_ref_is_that_commit_whatever_the_folder_holds(fork, tmp_path, ref, text):
    checkout = Checkout.named(f"{fork[0]}{ref}")
    edits = checkout.edits(USUAL.tree, tmp_path / "release", checkout.release())
    assert (checkout.release(), edits) == ("0.31.0", {"vllm/__init__.py": text} if text else {})


@pytest.mark.parametrize("tag", ["v0.31.1rc0", "v0.32.0rc1"])
def test_a_commit_between_releases_stands_on_the_last_one(fork, tag):
    fork[1]("tag", tag)
    assert Checkout.named(f"{fork[0]}@HEAD").release() == "0.31.0"


@pytest.mark.parametrize("ref", ["nightly", "--output=x", ""])
def test_a_ref_that_is_no_commit_is_refused(fork, ref):
    with pytest.raises(Refused, match="has no commit"):
        Checkout.named(f"{fork[0]}@{ref}").commit()
