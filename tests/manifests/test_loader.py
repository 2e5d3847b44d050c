import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.core.errors import Invalid
from moorage.manifests.loader import load
from moorage.manifests.problems import Findings
from moorage.wire.manifests import MOST_BYTES, File

CLEAN = "kind: Host\nspec:\n  count: 2\n  tags: [é, b]\n"
DATA = {"kind": "Host", "spec": {"count": "2", "tags": ["é", "b"]}}
INI = "[pci]\nalias = one\nalias = two\n"


def read(content, name="a.yaml"):
    findings = Findings()
    documents = load(
        [File(name=name, content=content.encode() if isinstance(content, str) else content)], findings
    )
    return documents, findings.problems


def data_of(content, name="a.yaml"):
    documents, problems = read(content, name)
    assert problems == []
    return [document.data for document in documents]


FORMS = {
    "clean": CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CRLF converted twice": CLEAN.replace("\n", "\r\r\n"),
    "DOS end mark": CLEAN + "\x1a",
    "no last newline": CLEAN.rstrip(),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "marks inside, after cat": "\ufeff# one\n---\n\ufeff" + CLEAN,
    "quoted number": CLEAN.replace("2", '"2"'),
    "tagged number": CLEAN.replace("2", "!!int 2"),
    "comments": "# top\n" + CLEAN.replace("\n", "  # why\n"),
    "empty documents": f"---\n---\n# nothing\n---\n{CLEAN}...\n---\n{{}}\n---\n",
    "directive": f"%YAML 1.1\n---\n{CLEAN}",
    "own keys beat merged ones": "kind: Host\nspec:\n  count: 2\n  <<: {count: 9, tags: [é, b]}\n",
    "earlier merges beat later": "kind: Host\nspec:\n  <<: [{count: 2}, {count: 9, tags: [é, b]}]\n",
    "JSON": json.dumps(DATA),
    "compact JSON": json.dumps(DATA, separators=(",", ":")),
    "JSON with tabs": json.dumps(DATA, indent="\t"),
    "JSON array": json.dumps([DATA]),
    "List": json.dumps({"apiVersion": "v1", "kind": "List", "items": [DATA]}),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_read_as_the_clean_one(form):
    assert data_of(FORMS[form]) == [DATA]


def test_scalars_stay_as_they_were_written():
    text = "a: 0000:03:00.0\nb: 10e6\nc: no\nd: 1.10\ne: 2015-10-15\nf: ~\ng: 'null'"
    assert data_of(text) == [
        {"a": "0000:03:00.0", "b": "10e6", "c": "no", "d": "1.10", "e": "2015-10-15", "f": None, "g": "null"}
    ]
    assert read(text)[0][0].quoted == {("g",)}


def test_an_alias_repeats_its_anchor():
    assert data_of("a: &x {n: 1}\nb: *x") == [{"a": {"n": "1"}, "b": {"n": "1"}}]


def test_json_values_may_follow_one_another_and_keep_their_lines():
    documents, _ = read('{"a": 1}\n\n{\n "b": "\\ud83d\\ude00"}\n')
    assert [(d.data, str(d.place("b"))) for d in documents] == [
        ({"a": "1"}, "a.yaml:1"),
        ({"b": "😀"}, "a.yaml:4"),
    ]


@pytest.mark.parametrize(
    ("content", "code", "line", "cause"),
    [
        pytest.param("a: 1\nb: 2\na: 3", "duplicate_key", 3, "first is on line 1", id="duplicate key"),
        pytest.param('{"a": 1,\n"a": 1}', "duplicate_key", 2, "twice", id="duplicate JSON key"),
        pytest.param("a:\n\tb: 1", "syntax", 2, "tab", id="tab"),
        pytest.param('a: 1\nb: "x\nc: 2\n', "syntax", 2, "never closed", id="open quote"),
        pytest.param("a:\n    b: 1\n  c: 2", "syntax", 3, "indentation", id="indentation"),
        pytest.param('{"a": 1\n"b": 2}', "syntax", 2, "comma", id="missing comma"),
        pytest.param("a: {{ name }}", "syntax", 1, "placeholder", id="template"),
        pytest.param("a: 1\nb: é".encode("latin-1"), "encoding", 2, "UTF-8", id="Latin-1"),
        pytest.param(b"a: 1\n\0\0\0", "encoding", 2, "U+0000", id="binary"),
        pytest.param('a: "\\ud83d"', "encoding", 1, "half", id="lone surrogate"),
        pytest.param("a:\n\u00a0\u00a0b: 1", "syntax", 2, "U+00A0", id="indented with no-break spaces"),
        pytest.param("a:\u00a01\nb: 2", "syntax", 2, "no-break", id="no-break space after a key"),
        pytest.param("```yaml\na: 1\n```", "syntax", 1, "Markdown", id="code fence"),
        pytest.param('{\n// why\n"a": 1}', "syntax", 3, "comment", id="comment in JSON"),
        pytest.param("a: 1\n<<<<<<< HEAD\nb: 2", "syntax", 2, "merge conflict", id="conflict marker"),
        pytest.param("a: !vault x", "tag", 1, "tag", id="tag"),
        pytest.param("hello", "syntax", 1, "bare text", id="prose"),
        pytest.param("[" * 100_000, "too_deep", 1, "64", id="deep"),
        pytest.param("a: &a [*a]", "too_deep", 1, "64", id="alias of itself"),
        pytest.param("a: &a {<<: *a}", "too_deep", 1, "64", id="merge of itself"),
    ],
)
def test_a_damaged_file_is_refused_with_its_line_and_cause(content, code, line, cause):
    (problem,) = read(content)[1]
    assert (problem.code, problem.place.line) == (f"file.{code}", line)
    assert cause in problem.message + problem.hint


@pytest.mark.parametrize(
    ("seed", "level"),
    [
        pytest.param("x", "[{}]", id="lists"),
        pytest.param("{k: v}", "{{<<: [{}]}}", id="merges"),
        pytest.param("x" * 100_000, "[{}]", id="long text"),
    ],
)
def test_an_alias_bomb_is_refused(seed, level):
    levels = (f"l{n + 1}: &l{n + 1} " + level.format(", ".join([f"*l{n}"] * 9)) for n in range(20))
    assert [p.code for p in read("\n".join([f"l0: &l0 {seed}", *levels]))[1]] == ["file.too_many_values"]


def test_oversized_input_is_refused_unread():
    with pytest.raises(Invalid, match="limit of 2 MiB"):
        read(b"[" * (MOST_BYTES + 1))


@pytest.mark.parametrize(
    "value",
    [
        "*hunter2",
        "!hunter2 x",
        '"hunter2\\q"',
        "@hunter2",
        "a: hunter2",
        "[hunter2",
        "!hunter2!x y",
        "|hunter2",
    ],
)
def test_a_syntax_error_never_quotes_the_file(value):
    (problem,) = read(f"kind: Secret\npassword: {value}\n")[1]
    assert "hunter2" not in repr(problem)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(INI, id="clean"),
        pytest.param(INI.replace("\n", "\r\n").encode("utf-16"), id="Notepad"),
        pytest.param("# a\n; b\n\n[pci]  # c\nalias: one\n[pci]\nalias='two'", id="comments and quotes"),
        pytest.param("  [pci]\n  alias = one\n  alias = two", id="all indented"),
    ],
)
def test_ini_keeps_every_value_of_a_repeated_option(content):
    assert data_of(content, "<stdin>") == [{"pci": {"alias": ["one", "two"]}}]


def test_an_indented_ini_line_continues_the_value():
    (document,), _ = read("[pci]\nalias = a\nalias = {\n  b: c}\n", "nova.conf")
    assert (document.get("pci", "alias", 1), document.place("pci", "alias", 1).line) == ("{\nb: c}", 3)


def test_json_in_ini_survives_pasting_and_a_comment():
    text = '[pci]\nalias = {"a":\u00a0"b"}  # checked\nword = x #y'
    assert data_of(text, "nova.conf") == [{"pci": {"alias": ['{"a": "b"}'], "word": ["x #y"]}}]


def test_every_bad_ini_line_is_reported():
    assert [(p.place.line, p.message) for p in read("a = 1\n[x]\nhunter2\n", "nova.conf")[1]] == [
        (1, "This line comes before any [section]."),
        (3, "This line is neither a [section] nor `option = value`."),
    ]


PIECES = [
    *"a1:-[]{},\"'\\#?|>\n \t%=",
    ": ",
    "&a ",
    "*a",
    "<<: ",
    "!!set ",
    "! ",
    "---\n",
    "%YAML 9.9\n",
    "\\U99999999",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_gives_documents_or_problems(text):
    documents, problems = read(text)
    assert all(isinstance(document.data, dict) for document in documents)
    assert all(problem.code.startswith("file.") for problem in problems)
