"""The Jinja renderer against the one that `transformers` uses."""

import json
import random
import shutil

import pytest
from chats import CHATS, TEMPLATES, TOOLS
from jinja2 import TemplateError
from support import hub_model
from transformers import AutoTokenizer

DATA = {
    "n": 7,
    "s": ' Grüße, it\'s "x"\n',
    "reals": [0.1, 1e-5, 1e16, 123456789.125, -2.0, 0.0001, 1e15],
    "d": {"b": [1, None, True], "a": {"é": "\t\U0001f600\x7f"}, "C": {}},
    "rows": [{"k": "b", "v": 2}, {"k": "A", "v": 0}, {"k": "c"}],
}
SNIPPETS = """
{{ n + 1 }} {{ n - 9 }} {{ n * 2 }} {{ n / 2 }} {{ -n // 2 }} {{ -n % 3 }} {{ 2 ** n }} {{ 1.5e1 }}
{{ 1 < n <= 7 }} {{ n > 8 or 'x' }} {{ n and 0 }} {{ not n == 7 }} {{ 'a' < 'b' }} {{ 1 == true }}
{{ s ~ n ~ none ~ missing }}{{ 'ab' * 2 }}{{ [1] + [2] * 2 }}{{ 'a' 'b' "\\n\\u00e9\\x41" }}
{{ 'ü' in s }} {{ 'b' not in d }} {{ 1 in d.b }} {{ 1 in missing }} {{ [1, 2] == [1, 2.0] }}
{{ s[1] }}{{ s[-3:] }}{{ s[::-1] }}{{ d.b[1:] }}{{ d['b'][-1] }}{{ d.b.0 }}{{ d.b[9] }}\
{{ s[5:1:-2] }}
{{ 'y' if n > 9 }}|{{ 'y' if n > 9 else 'z' if n else 'w' }}{{ (1, 2)[1] }}{{ {'a': {'b': 1}}.a }}
{{ d }} {{ reals }} {{ [s] }} {{ none }} {{ true }} {{ ["it's"] }}
{{ d | tojson }} {{ d | tojson(indent=2) }} {{ reals | tojson }} {{ s | tojson }}
{{ d | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}
{{ s | trim | upper }}{{ s | lower }}{{ 'aB c' | capitalize }}{{ 'aB c' | title }}{{ s | length }}
{{ s.strip() }}|{{ s.lstrip(' G') }}|{{ s.rstrip('\\n"') }}|{{ s.split() }}{{ s.split(' ', 2) }}
{{ s.startswith(' G') }}{{ s.endswith(('a', '\\n')) }}{{ s.find('e') }}{{ s.count('"') }}
{{ s.replace('"', "'", 1) }}{{ s | replace(' ', '') }}{{ '-'.join(['a', 'b']) }}\
{{ s.split(None, 1) }}
{{ d.get('z') }}{{ d.get('z', 1) }}{{ d.keys() | list }}{{ d.values() | first }}{{ d | last }}
{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %}{% for k, v in d | dictsort %}{{ k }}\
{% endfor %}
{{ rows | selectattr('v', 'defined') | map(attribute='k') | join(', ') }}
{{ rows | rejectattr('k', 'equalto', 'b') | list | length }}{{ rows | selectattr('v') | list }}
{{ d.b | select | list }}{{ d.b | reject('none') | map('string') | list }}{{ rows | join('', 'k') }}
{{ rows | sort(attribute='k', reverse=true) }}{{ ['a', 'A', 'b'] | unique | list }}\
{{ [2, 5] | max }}
{{ missing | default('x') }}{{ '' | d('y', true) }}{{ '12' | int + 1 }}{{ 'x' | int }}\
{{ n | float }}
{{ 'a\\n\\nb' | indent(2) }}{{ 'a\\nb' | indent(first=true) }}{{ -n | abs }}\
{{ d.b | reverse | list }}
{{ s is string }}{{ d is mapping }}{{ n is not iterable }}{{ missing is undefined }}{{ n is odd }}
{{ n is divisibleby 7 }}{{ n is in [7] }}{{ false is false and none is none }}{{ d.z is defined }}
{% for x in range(2, 9, 2) if x != 4 %}{{ loop.index }}{{ loop.revindex0 }}{{ loop.last }}\
{% endfor %}
{% for x in 'abc' %}{{ loop.previtem }}{{ loop.nextitem }}{{ loop.first }}{{ loop.length }}\
{% endfor %}
{% for x in missing %}a{% else %}b{% endfor %}{% for x in range(3, -1, -1) %}{{ x }}{% endfor %}
{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x > 3 %}{% break %}{% endif %}\
{{ x }}{% endfor %}
{% set a = 1 %}{% for x in [1, 2] %}{{ a }}{% set a = 5 %}{{ a }}{% endfor %}{{ a }}
{% set ns = namespace(t=0) %}{% for r in rows %}{% set ns.t = ns.t + 1 %}{% endfor %}{{ ns.t }}
{% set a, b = 1, 2 %}{% set c | upper %}x{{ a }}{% endset %}{{ b }}{{ c }}{% set n = missing %}\
{{ n }}
{% macro m(a, b=2) %}{{ a }}{{ b }}{% if a %}{{ m(a - 1, b=n) }}{% endif %}{% endmacro %}{{ m(2) }}
{% filter upper %}a{% endfilter %}{% generation %}b{% endgeneration %}{# c #}{{ dict(a=1) }}
{{ '<' + s | safe + s }}{{ '<' ~ s | safe }}{{ {'items': {'a': 1}}.items.a }}\
{{ {'items': 1}['items'] }}
{{ rows | unique(attribute='k', case_sensitive=true) | list }}
{{ strftime_now is defined }}{{ strftime_now('%Y') }}{{ eos_token }}{{ pad_token }}{{ tools }}
{{ strftime_now('%z|%Z|%%z') }}{{ raise_exception is defined }}{{ tools | map('upper') | list }}
{{ 'a' * true }}{{ '\\101\\0' }}\u3000{{- -0.0 -}}\xa0.
{% for x in ['01', '09', ' +8\\n', '1_000', '1__0', '.5', '5.', '1e3', '0x1f', '٣', 'info', ''] %}\
{{ x | int(-1) }} {{ x | float(-1) }} {% endfor %}{{ '9007199254740993' | int }}{{ 'inf' | int }}
{{ 5.5 % 0.1 }} {{ 1 // 0.1 }} {{ -7 % 2.5 }} {{ 2.5 is odd }} {{ 'aba' | trim(chars='a') }}
{{ "tool_call it's a-b" | title }}{{ 'ßﬁǆ' | upper }}{{ 'ΟΔΟΣ İ' | lower }}\
{{ 'ﬁ ǆ ß ᾳ'.title() }}
{{ 'a\\r\\nb\\u2028c\\r' | indent(1) }}{{ ('<' | safe | trim) + '<' }}{{ ('<' | safe)[:1] + '<' }}
{{ rows | join(',', 'v') }}{{ rows | map(attribute='v') | select('defined') | list }}\
{{ [[1, 2]] | join(attribute='1') }}{{ {'a': missing}.a is defined }}{{ none in [missing] }}
{% set ns = namespace(a=1, items=2) %}{% set ns.a = missing %}{{ ns.a }}{{ ns.items }}\
{{ ns is mapping }}{{ 1 if namespace() }}
{{ 1 if rows | selectattr('z') }}{{ (rows | select)[0] }}{{ d.keys() is sequence }}
{{ 1 if d['items'] }}{{ d['items'] is mapping }}{{ d.get('items') }}{{ s.title is defined }}
{{ (1,) }}{{ (1, 2)[::-1] }}{{ (1, 2) == [1, 2] }}{{ d.a | items | list }}{{ (1, 2) | tojson }}
{% macro m(a=1) %}{{ a }}{% endmacro %}{{ m(missing) }}{{ m is defined }}\
{% for x in 'ab' %}{% macro m() %}{{ x }}{% endmacro %}{{ m() }}{{ loop.depth }}{% endfor %}\
{{ m() }}
{% for x in [1] %}{% continue %}{% else %}e{% set a = 1 %}{% endfor %}{{ a }}\
{% generation %}{% set a = 2 %}{% endgeneration %}{{ a }}
""".strip().split("\n")


@pytest.fixture
def with_template(load, tiny, tmp_path):
    shutil.copytree(tiny, tmp_path, dirs_exist_ok=True)

    def make(template):
        (tmp_path / "chat_template.jinja").write_bytes(template.encode())
        return load(tmp_path)

    return make


@pytest.fixture(scope="module")
def render(tiny):
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    return lambda template, messages, **variables: tokenizer.apply_chat_template(
        messages, chat_template=template, tokenize=False, **variables
    )


def test_expressions_and_statements(with_template, render):
    for snippet in SNIPPETS:
        ours = with_template(snippet).chat({"messages": CHATS[0]} | DATA)
        assert ours == render(snippet, CHATS[0], **DATA), snippet


OPERANDS = "missing none true n reals[1] '' '07' s s|safe d d.b rows (1,2) range(3) [missing]"
ONE_OPERAND = """|abs |capitalize |default('x',true) |dictsort |first |float |indent(2) |int |int(5)
|items |join(',') |join(attribute='v') |last |length |list |map('string') |map(attribute='v') |max
|reject |replace('e','<') |reverse |safe |select |selectattr('v') |sort |string |title |tojson |trim
|unique |upper .get('b') .items() .keys() .split() .strip() .title() .values() .k [0] [-1] [1:]
['items']"""
KINDS = ("defined", "iterable", "mapping", "none", "sequence", "string")
OPERATORS = ("+", "*", "%", "//", "~", "==", "in", "and", "or")


def random_expression(rng):
    steps = ONE_OPERAND.split() + [f" is {kind}" for kind in KINDS]
    steps += [f" {operator} {rng.choice(OPERANDS.split())}" for operator in OPERATORS]
    expression = rng.choice(OPERANDS.split())
    for step in rng.choices(steps, k=rng.randint(1, 3)):
        expression = f"({expression}){step}"
    return expression


def test_an_expression_is_jinjas_or_refused(with_template, render):
    rng, compared = random.Random(0), 0
    for _ in range(1500):
        template = "{{ " + random_expression(rng) + " }}"
        try:
            wanted = render(template, CHATS[0], **DATA)
        except (TemplateError, TypeError, AttributeError, ValueError, ZeroDivisionError):
            continue
        try:
            ours = with_template(template).chat({"messages": CHATS[0]} | DATA)
        except AssertionError as error:
            assert "the chat template, line 1" in str(error)
        else:
            assert ours == wanted, template
            compared += 1
    assert compared > 500


def test_white_space_control(with_template, render):
    rng = random.Random(0)
    gaps = ["", " ", "\n", "\r\n", " \t", "a", "\n  ", "\n\n"]
    tags = ["{%A set x = 1 B%}", "{{A 1 B}}", "{#A c B#}", "{%A if 1 B%} {%A endif B%}"]
    for _ in range(40):
        template = ""
        for tag in rng.choices(tags, k=25):
            after = rng.choice(["", "-"] if "{{" in tag else ["", "-", "+"])
            tag_text = tag.replace("A", rng.choice(["", "-", "+"])).replace("B", after)
            template += tag_text + "".join(rng.choices(gaps, k=2))
        assert with_template(template).chat(CHATS[0]) == render(template, CHATS[0]), template


@pytest.mark.parametrize("style", TEMPLATES)
def test_whole_templates(with_template, render, style):
    ours = with_template(TEMPLATES[style])
    for messages in CHATS:
        for prompt in (False, True):
            wanted = render(TEMPLATES[style], messages, add_generation_prompt=prompt, tools=TOOLS)
            assert ours.chat({"messages": messages, "tools": TOOLS}, prompt) == wanted


def test_a_real_template(load):
    name = hub_model("smollm2")
    oracle = AutoTokenizer.from_pretrained(name)
    for messages in CHATS:
        wanted = oracle.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        assert load(name).chat(messages, True) == wanted


def test_named_templates_in_the_config(load, tiny, tmp_path):
    shutil.copytree(tiny, tmp_path, dirs_exist_ok=True)
    named = [{"name": name, "template": name} for name in ("tool_use", "default")]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": named}))
    assert load(tmp_path).chat(CHATS[0]) == "default"
    assert load(tmp_path).chat({"messages": CHATS[0], "tools": TOOLS}) == "tool_use"


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("a\n{% include 'x' %}", r"line 2: the tag \{% include %\} is not supported"),
        ("{{ 1 | wordwrap(3) }}", 'the filter "wordwrap"'),
        ("{{ 1 is callable }}", 'the test "callable"'),
        ("{{ 'a'.zfill(3) }}", r"\.zfill\(\) of a string"),
        ("{{ messages.append(1) }}", r"\.append\(\) of a list"),
        ("{{ lipsum() }}", r"lipsum\(\)"),
        ("{{ '%d' % 1 }}", "formatting with %"),
        ("{{ 'ff' | int(base=16) }}", "a base other than 10"),
        ("{{ 'nan' | float }}", "NaN"),
        ("{{ {}.items }}", "printing a function"),
        ("{% set x = 'ab' | select %}{{ x | first }}{{ x | first }}", "second pass"),
        ("{% macro m(a, b) %}{{ kwargs }}{% endmacro %}{{ m(1, c=2) }}", "does not name"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ missing.x }}", 'undefined value has no "x"'),
        ("{{ 'a' + 1 }}", "a string and a number"),
        ("{{ 1 // 0 }}", "out of range"),
        ("{% if 1 %}", "expected endif"),
        ("{% endfor %}", "closes nothing"),
        ("{{ 'a }}", "not closed"),
        ("{% set d = {} %}{% set d.a = 1 %}", "only a namespace"),
        ("{{ " + "(" * 500 + "1" + ")" * 500 + " }}", "nested"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested"),
        ("{% set n = namespace() %}{% set n.a = [n] %}{{ n.a }}", "printing a namespace"),
        (
            "{% set n = namespace(a=0) %}{% for _ in range(200) %}{% set n.a = [n.a] %}{% endfor %}"
            "{{ n.a }}",
            "nested",
        ),
        ("{{ 'abcdefgh' * 1000000 * 1000000 }}", "256 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_construct(with_template, template, words):
    with pytest.raises(AssertionError, match=words):
        with_template(template).chat(CHATS[0])
