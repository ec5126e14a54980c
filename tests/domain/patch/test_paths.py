import pytest

from paddock.adapters.vllm.build import source
from paddock.domain.errors import Refused
from paddock.domain.patch.diff import FileDiff
from paddock.domain.patch.paths import Paths, check_allowed, check_kinds, place

TREE = {"vllm", "vllm/envs.py", "tools"}


@pytest.mark.parametrize(
    ("old", "new", "from_git", "path"),
    [
        ("i/vllm/envs.py", "w/vllm/envs.py", True, "vllm/envs.py"),
        ("a/vllm/envs.py.orig", "b/vllm/envs.py", True, "vllm/envs.py"),
        (None, "b/other/vllm/new.py", True, "other/vllm/new.py"),
        ("vllm/envs.py", "mine.py", False, "vllm/envs.py"),
        ("../clean/vllm/envs.py", "./vllm/envs.py", False, "vllm/envs.py"),
        ("C:\\old\\vllm\\envs.py", "C:\\vllm\\vllm\\envs.py", False, "vllm/envs.py"),
        (None, "vllm/vllm/new.py", False, "vllm/new.py"),
        (None, "mine/vllm/tools/new.py", False, "vllm/tools/new.py"),
    ],
)
def test_a_name_is_placed_at_the_root_of_the_baseline(old, new, from_git, path):
    assert place(FileDiff(old, new, from_git=from_git), TREE.__contains__).paths == (path,)


@pytest.mark.parametrize(
    ("cause", "paths"),
    [
        ("leaves the source tree", ["/vllm/x.py", "vllm/../x.py", "vllm\\..\\x.py"]),
        ("not a plain path", ["vllm//x.py", "vllm/./x.py", "vllm/x\n.py", "vllm/" + "x" * 300]),
        ("reserved", ["vllm/.GIT/config", "vllm/.wh.envs.py", "vllm/envs.abi3.so", "vllm/__pycache__/x"]),
    ],
)
def test_only_a_plain_path_to_source_may_change(cause, paths):
    for path in paths:
        with pytest.raises(Refused, match=cause):
            check_kinds([FileDiff(None, path)], source.TREE)


def test_a_denial_wins_and_names_its_pattern():
    paths = Paths(allowed=("vllm/**",), denied=("*.json", "vllm/api/**", "!vllm/api/fast.py"))
    check_allowed(["vllm/api_fast.py", "vllm/api/fast.py"], paths, source.TREE)
    with pytest.raises(Refused, match=r"vllm/api/v1/x.py is a denied path: it matches vllm/api/\*\*"):
        check_allowed(["vllm/api/v1/x.py"], paths, source.TREE)
    with pytest.raises(Refused, match="outside the allowed paths"):
        check_allowed(["other/vllm/x.py"], paths, source.TREE)


def test_a_campaign_that_lists_no_public_module_is_stored_as_it_was_before_that_setting():
    stored = b'{"allowed":["vllm/**"],"denied":[]}'
    assert Paths(allowed=("vllm/**",)).canonical() == Paths.model_validate_json(stored).as_stored() == stored
    assert b"vllm/lora/**" in Paths(public=("vllm/lora/**",)).canonical()


def test_a_public_module_given_by_its_dotted_name_is_refused():
    with pytest.raises(Refused, match="by their files"):
        Paths(public=("vllm.lora.request",)).require_within(source.TREE, "campaign.toml")


def test_a_path_that_is_not_built_cannot_be_allowed():
    with pytest.raises(Refused, match="must start with vllm/ or csrc/"):
        Paths(allowed=("setup.py",)).require_within(source.TREE, "campaign.toml")
