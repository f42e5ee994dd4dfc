"""What must not be loaded. `lint-imports` holds the order of the layers."""

import subprocess
import sys

import pytest

from lablib import settings


@pytest.mark.parametrize("module", ["lablib", "labcourse.cli", "labcourse.grade"])
def test_light_modules_load_nothing_heavy(module):
    code = f"import sys, {module}; print({{'torch', 'transformers', 'matplotlib'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.slow
def test_a_first_reply_loads_nothing_that_only_schemas_formulas_or_pictures_need(fetched):
    code = (
        "import sys, lablib; lablib.connect('transformers', sys.argv[1]).trace('Hello', max_new_tokens=1); "
        "print({'jsonschema', 'math_verify', 'matplotlib', 'nbformat'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, settings.SMALL_MODEL], text=True)
    assert printed.splitlines()[-1] == "set()"
