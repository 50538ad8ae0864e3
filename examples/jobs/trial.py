"""One trial of a sweep: its index chooses the learning rate.

stook run --array 0-19%4 --bundle CPU=1 -- python trial.py
"""

import json
import os

rate = 0.01 * 1.3 ** int(os.environ["STOOK_ARRAY_INDEX"])
weight = 0.0
for _ in range(10):
    weight -= rate * 2 * (weight - 3)
print(json.dumps({"rate": round(rate, 4), "loss": (weight - 3) ** 2}))
