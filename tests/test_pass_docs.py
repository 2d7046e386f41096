import re
import runpy
from pathlib import Path

from opgauge.compiler.passes import PASSES

ROOT = Path(__file__).parents[1]
SHIPPED = dict(PASSES)  # before any test registers more


def test_the_page_of_passes_is_current():
    script = runpy.run_path(str(ROOT / "tools" / "generate_pass_docs.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["render"](SHIPPED), "run: python tools/generate_pass_docs.py"


def test_the_examples_of_rules_run():
    page = (ROOT / "docs" / "rules.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(blocks) == 5
    saved = dict(PASSES)
    try:
        exec("\n".join(blocks), {"__name__": "rules"})
    finally:
        PASSES.clear()
        PASSES.update(saved)


def test_every_pass_is_named_in_the_suites():
    text = "".join(path.read_text() for path in (ROOT / "suites" / "passes").glob("test_*.py"))
    assert [name for name in SHIPPED if f'"{name}"' not in text] == []
