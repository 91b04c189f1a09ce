"""Holds the HTTP API to its own description, with requests that schemathesis makes up from it."""

import os
import sys
from pathlib import Path

import pytest
import requests

from harness.clusters import Plait
from harness.processes import run

HOOKS = Path(__file__).parent / "harness" / "openapi_hooks.py"


def test_the_api_answers_as_its_description_says(system, tmp_path, monkeypatch):
    if system is not Plait:
        pytest.skip("only Plait speaks HTTP")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    with Plait("openapi", 1) as cluster:
        url = f"http://{cluster.http[1]}"
        for topic in ("events", "spare"):
            requests.post(f"{url}/v1/topics", json={"name": topic}).raise_for_status()
        requests.post(f"{url}/v1/topics/events/records", data="hello").raise_for_status()
        options = {
            "phases": "examples,coverage,fuzzing",
            "max-examples": 30,
            "seed": 1,
            "request-timeout": 30,
            # A schema cannot say which cursors, leases and settings exist.
            "exclude-checks": "positive_data_acceptance",
        }
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"]
        flags = [f"--{name}={value}" for name, value in options.items()]
        run([*command, *flags], env={**os.environ, "SCHEMATHESIS_HOOKS": str(HOOKS)})
