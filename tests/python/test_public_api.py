"""The public headers declare nothing that goes unused, and the docs name nothing that is gone."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def text_of(*patterns):
    return "\n".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))


DECLARED = set(re.findall(r"YOKE_API[^(;]*\b(yoke_\w+)\(", text_of("include/yoke/*.h")))


def test_every_public_function_has_a_caller_or_a_test():
    callers = ("python/**/*.py", "src/cli/*.c", "src/report/*.c", "tests/**/*.c", "examples/c/*.c")
    assert "yoke_model_load" in DECLARED
    assert DECLARED - set(re.findall(r"yoke_\w+", text_of(*callers))) == set()


def test_every_function_in_the_docs_and_headers_exists():
    text = text_of("README.md", "docs/*.md", "include/yoke/*.h")
    named = set(re.findall(r"\b(yoke_\w+)\(", text))
    assert named - DECLARED == set()
