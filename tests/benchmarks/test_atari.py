import json
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_benchmark_prints_a_table_and_writes_json(tmp_path):
    options = [
        "--networks",
        "impala",
        "--batch-size",
        "1",
        "--seconds",
        "0",
        "--no-recall",
        "--out",
    ]
    command = [sys.executable, "-m", "benchmarks.atari", *options, tmp_path / "a.json"]
    root = Path(__file__).parents[2]
    table = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout
    results = json.loads((tmp_path / "a.json").read_text())
    ours, plain = (results["networks"]["impala"][variant] for variant in ("ours", "plain"))
    assert ours["speed_up"] == pytest.approx(ours["end_to_end"] / plain["end_to_end"])
    assert f"{plain['end_to_end']:,.0f}" in table
    assert {"learner", "actor_latency_ms", "host_gb", "compile_seconds"} <= set(ours) & set(plain)
    assert results["versions"]["envpool"]
    assert results["hardware"]["usable_cpus"] >= 1
