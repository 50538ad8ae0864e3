"""Runs `trial.py` twenty times, at most four at once, and prints the best trial."""

import json
import sys
from pathlib import Path

import stook

with stook.run([sys.executable, "trial.py"], array="0-19%4", retries=1, workdir=Path(__file__).parent) as sweep:
    trials = {line.array_index: json.loads(line.text) for line in sweep.follow() if not line.stderr}
    sweep.wait(check=True)
index, best = min(trials.items(), key=lambda trial: trial[1]["loss"])
print(f"trial {index} of {len(trials)} is the best, with the rate {best['rate']}")
