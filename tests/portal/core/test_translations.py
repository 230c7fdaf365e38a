import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.servers import program
from tests.support.stack import ROOT

SOURCES = ["portal", "onboarding", "filesrepo"]
COMPILED = "portal/locale/pt_BR/LC_MESSAGES/django.mo"
CODES = "portal/locale/message_codes.json"


def test_every_string_is_translated_and_compiled(tmp_path):
    program("msgfmt")
    for folder in [*SOURCES, "templates", "scripts"]:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    env = os.environ | {"LC_ALL": "C", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    done = subprocess.run([tmp_path / "scripts/translate"], capture_output=True, text=True, env=env, check=True)

    assert "untranslated" not in done.stderr and "fuzzy" not in done.stderr, done.stderr
    readable = [subprocess.check_output(["msgunfmt", root / COMPILED]) for root in (tmp_path, ROOT)]
    assert readable[0] == readable[1], "Run scripts/translate"
    assert (tmp_path / CODES).read_text() == (ROOT / CODES).read_text(), "Run scripts/translate"


def test_no_string_hides_from_gettext_inside_an_f_string():
    hidden = [
        f"{path}:{call.lineno}"
        for folder in SOURCES
        for path in (ROOT / folder).rglob("*.py")
        for text in ast.walk(ast.parse(path.read_text()))
        if isinstance(text, ast.JoinedStr)
        for call in ast.walk(text)
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "_"
    ]

    assert hidden == []
