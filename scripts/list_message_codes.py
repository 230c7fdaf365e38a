"""Bring portal/locale/message_codes.json up to date with the source. A code keeps its earlier wordings."""

import ast
import json
import sys
from pathlib import Path

CATALOGUE = Path("portal/locale/message_codes.json")
# The calls that take a code and then its text.
CALLS = ("Message", "Error", "note")

found: dict[str, str] = {}
for path in sorted(path for folder in ("portal", "onboarding", "filesrepo") for path in Path(folder).rglob("*.py")):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case ast.Call(args=[ast.Constant(str(code)), ast.Call(args=[ast.Constant(str(text))])]) if ast.unparse(
                node.func
            ).endswith(CALLS):
                if found.setdefault(code, text) != text:
                    sys.exit(f"{path}:{node.lineno}: another sentence has the code {code}")

wordings = json.loads(CATALOGUE.read_text(encoding="utf-8"))
wordings |= {code: list(dict.fromkeys([text, *wordings.get(code, [])])) for code, text in found.items()}
lines = [f"{json.dumps(code)}: {json.dumps(texts, ensure_ascii=False)}" for code, texts in sorted(wordings.items())]
CATALOGUE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
