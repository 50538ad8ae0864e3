import json
import re
import subprocess
import sys

import pytest
from conftest import ROOT, STOOK

EXAMPLES = [
    pytest.param(source, id=f"{page}-{number}")
    for page in ("python.md", "ray.md")
    for number, source in enumerate(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))
]


@pytest.mark.parametrize("source", EXAMPLES)
def test_an_example_runs_and_prints_what_it_says(request, source):
    request.getfixturevalue("workers" if re.search(r"(stook|aio)\.run\(", source) else "cluster")
    printed = subprocess.check_output([sys.executable, "-W", "error", "-c", source], text=True, timeout=60)
    for promised in re.findall(r"print\(.*\)  # (.*)", source):
        assert promised in printed.splitlines()


def test_the_benchmark_runs(bare):
    script = ROOT / "clients/python/benchmarks/rates.py"
    result = json.loads(subprocess.check_output([sys.executable, script, "--stook", STOOK, "--seconds", "0"]))
    assert result["rates"]["64"]["groups"] == result["batch"]["1"]["groups"] == 100
