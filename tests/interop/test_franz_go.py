"""franz-go's own tests: each one in its module that uses a cluster."""

import os
import re
from pathlib import Path

import pytest

from harness.processes import LOGS, installed, run

SASL = "SASL without TLS"
OFFSETS_TOPIC = "the __consumer_offsets topic"
NEEDS = {
    "TestOAuthAuth": "OAuth",
    "TestSCRAMAuth": SASL,
    "TestSCRAMAuthBadCredentials": SASL,
    "Test848RegexBrokerResolves": OFFSETS_TOPIC,
    "TestConsumeRegex": OFFSETS_TOPIC,
    "TestConsumeRegexShareSkipsInternal": OFFSETS_TOPIC,
    "TestIssueProduceBrokerTooOldFailsRecords": "a broker that, unlike Kafka, hides Produce 0",
}
USES_A_CLUSTER = re.compile(r"newTestClient|testClientOpts|tmp\w*Topic|adm\(\)|[a-z]Seeds\b(?!\()")
TIMEOUT_S = 300


def integration_tests():
    for source in sorted(Path(installed("GO")).glob("*_test.go")):
        for test in re.finditer(r"(?ms)^func (Test\w+)\(.*?^}", source.read_text()):
            if USES_A_CLUSTER.search(test[0]):
                yield test[1]


@pytest.fixture(scope="module")
def verdicts(request, shared_cluster):
    """They run in one process, side by side, since most of their time is spent waiting."""
    items = (item for item in request.session.items if item.function is test_franz_go)
    chosen = {item.callspec.params["test"] for item in items} - NEEDS.keys()
    env = {name: value for name, value in os.environ.items() if not name.startswith("KGO_")}
    env |= {"KGO_SEEDS": shared_cluster.bootstrap, "KGO_TEST_RECORDS": "5000"}
    flags = [f"-test.run=^({'|'.join(chosen)})$", "-test.parallel=8", f"-test.timeout={TIMEOUT_S}s"]
    program = f"{installed('GO')}/franz-go.test"
    ran = run([program, "-test.v", *flags], check=False, timeout_s=2 * TIMEOUT_S, env=env)
    (LOGS / "franz-go.log").write_text(ran.stdout + ran.stderr)
    return re.findall(r"--- (PASS|FAIL|SKIP): (\S+)", ran.stdout)


@pytest.mark.parametrize("test", list(integration_tests()))
def test_franz_go(test, verdicts):
    if test in NEEDS:
        pytest.skip(f"{test} needs {NEEDS[test]}")
    # A test that skips itself, or a part of itself, has found a feature missing.
    own = {verdict for verdict, name in verdicts if name.split("/")[0] == test}
    assert own == {"PASS"}, f"see {LOGS / 'franz-go.log'}"


def test_each_test_that_is_left_out_exists():
    assert NEEDS.keys() < set(integration_tests())
