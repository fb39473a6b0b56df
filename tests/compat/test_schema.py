"""Today's probe report follows the release's schema. scripts/test compat runs this."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import jsonschema
import pytest

BUILD = Path(os.environ["CUSHARE_TEST_BUILD"])
SCHEMA = Path(os.environ["CUSHARE_RELEASE_SOURCES"]) / "tools/probe/cushare-probe.schema.json"


@pytest.mark.parametrize("profile", ["linux", "error-71", "two-gpus"])
def test_a_reader_of_schema_1_accepts_the_report(profile):
    environment = os.environ | {
        "CUSHARE_DRIVER": str(BUILD / "tests" / "libcuda_sim.so"),
        "CUSHARE_SIM": profile,
        "CUSHARE_SIM_MACHINE": uuid.uuid4().hex,
    }
    command = [BUILD / "bin" / "cushare-probe", "--json"]
    report = json.loads(subprocess.check_output(command, env=environment, timeout=60))
    assert report["schema"] == 1
    assert report["devices"]
    jsonschema.validate(report, json.loads(SCHEMA.read_text()))
