"""C, C++ and CUDA as the preprocessor sees them: tokens, with no comments and no layout."""

import re

SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hh", ".hpp", ".inl")

_TOKEN = re.compile(
    r"""(?P<gap>[ \t\f\v]+|//[^\n]*|/\*.*?(?:\*/|\Z))
    |(?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\(.*?(?:\)(?P=fence)"\w*|\Z)
    |(?:u8|[uUL])?(?:"(?:[^"\\\n]|\\.)*+(?:"\w*)?|'(?:[^'\\\n]|\\.)*+(?:'\w*)?)
    |\.?\d(?:[eEpP][+-]|'\w|[\w.])*+
    |(?:[\w$\\]|[^\x00-\x7f])++
    |%:%:|\.\.\.|<=>|<<<|<<=|>>=|->\*|<::|::|->|\.\*|\+\+|--|<<|>>|&&|\|\||\#\#|<:|:>|<%|%>|%:|[-+*/%^&|=!<>]=
    |.""",
    re.VERBOSE | re.DOTALL,
)
_RAW = ('R"', 'u8R"', 'uR"', 'UR"', 'LR"')
_SPLICE = re.compile(r"\\[ \t]*\n")
# With these, line numbers count, or the text is not cut into tokens in the usual way.
_LAYOUT_COUNTS = re.compile(r"__LINE__|__builtin_LINE|source_location|%:|\r|<[^\s<>]*(?://|/\*)")
_KEEP_SPACING = {"include", "include_next", "import", "embed", "__has_include", "__has_include_next"}

Line = list[tuple[str, bool]]
"""Each token, and whether there is a gap before it."""


def tokens_of(text: str) -> list[str] | None:
    """None if comments and layout cannot be told from meaning. A gap is kept wherever it may count."""
    spliced = _SPLICE.sub("", text)
    lines = _lines(spliced)
    # A raw string keeps what would elsewhere join two lines.
    has_raw_string = any(token.startswith(_RAW) for line in lines for token, _ in line)
    if lines == [] or _LAYOUT_COUNTS.search(spliced) or (has_raw_string and spliced != text):
        return None
    quoting = _quoting_macros(lines)
    tokens: list[str] = []
    depth, previous = 0, ""
    for line in lines:
        words = [token for token, _ in line]
        is_directive = words[:1] == ["#"]
        spaced = is_directive and bool(quoting or _KEEP_SPACING.intersection(words))
        for at, (token, gap) in enumerate(line):
            # `#define F (x)` is not `#define F(x)`.
            after_name = at == 3 and token == "(" and words[:2] == ["#", "define"]
            tokens.append(f" {token}" if gap and (depth or after_name or (spaced and at > 2)) else token)
            if depth or previous in quoting:
                depth = max(0, depth + (token == "(") - (token == ")"))
            previous = token
        if is_directive:
            tokens.insert(len(tokens) - len(line), "\n")
            tokens.append("\n")
    return tokens


def _lines(text: str) -> list[Line]:
    """Empty if a comment never ends."""
    lines: list[Line] = [[]]
    gap = True
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token.startswith("/*") and not token[2:].endswith("*/"):
            return []
        if token == "\n":
            lines.append([])
        elif not match["gap"]:
            lines[-1].append((token, gap))
        gap = token == "\n" or bool(match["gap"])
    return lines


def _quoting_macros(lines: list[Line]) -> set[str]:
    """The file's macros that turn an argument into a string, spaces and all, or that use one which does."""
    users: dict[str, set[str]] = {}
    for words in ([token for token, _ in line] for line in lines):
        if words[:2] == ["#", "define"]:
            for word in words[3:]:
                users.setdefault(word, set()).add(words[2])
    found: set[str] = set()
    waiting = ["#"]
    while waiting:
        more = users.get(waiting.pop(), set()) - found
        found |= more
        waiting += more
    return found
