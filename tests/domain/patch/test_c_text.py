import pytest

from paddock.domain.patch.source import Change, fingerprint


def of(text):
    return fingerprint([Change("csrc/x.cpp", None, text)])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("int f(int a){return a+1;}", "// Mine.\nint f( int a )\n{\n\treturn a /* it's */ + 1;\n}\n"),
        ("#define F(x) x+1\nint a;", "  #  define F( x ) \\\n  x + 1 // one\n\nint a;"),
        ("#include <a.h>\n", "#include<a.h> /* why\n*/\n"),
        ("int a = 1'000;", "int a = 1'000; // it's"),
        ("int a;", "int a; // goes on \\\nint b;"),
        ("#define S(x) #x\nS(a); int b;", "#define S(x) #x\nS(a);\nint  b ;"),
    ],
)
def test_comments_and_layout_make_no_new_fingerprint(one, other):
    assert of(one) == of(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('f("a b");', 'f("a  b");'),
        ('f("// a");', 'f("// b");'),
        ('f(\'"\', "/* a */");', 'f(\'"\', "/* b */");'),
        ('R"x(" // a)x"', 'R"x(" // b)x"'),
        ('R"(a\\\nb)"', 'R"(ab)"'),
        ('L"a"', 'L "a"'),
        ("a + ++b", "a++ + b"),
        ("int a;", "int/**/ b;"),
        ("ab", "a/**/b"),
        ("int a;", "int a; /* open"),
        ("#define F(x) x", "#define F (x) x"),
        ("#define A 1\n+ 2", "#define A 1 + 2"),
        ("a;\n#undef A", "a; #undef A"),
        ("#include <a//b.h>", "#include <a//c.h>"),
        ("#include <a .h>", "#include <a.h>"),
        ("#define S(x) #x\n#define T(x) S(x)\nT(a+b)", "#define S(x) #x\n#define T(x) S(x)\nT(a + b)"),
        ("int a = __LINE__;", "\nint a = __LINE__;"),
        ("#pragma omp parallel for\nfor(;;);", "for(;;);"),
    ],
)
def test_text_that_the_compiler_tells_apart_has_two_fingerprints(one, other):
    assert of(one) != of(other)
