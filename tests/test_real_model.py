"""SmolLM2-135M as agent and as judge. It is far too small to judge, so it gives many real bad replies."""

import os
import shutil
import socket
import subprocess
import time

import httpx2
import pytest
from conftest import ROOT, require

from seatrial import Suite, evaluate

pytestmark = pytest.mark.xdist_group("model")


@pytest.fixture(scope="module")
def server():
    model = os.environ.get("SEATRIAL_TEST_MODEL")
    require(model and shutil.which("llama-server"), "llama-server and SEATRIAL_TEST_MODEL (see .ci/run)")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        "llama-server",
        "-m",
        model,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "-c",
        "4096",
        "-t",
        "1",
        "-np",
        "1",
    ]
    with subprocess.Popen([*command, "--alias", "smollm2", "--seed", "1"], stderr=subprocess.DEVNULL) as process:
        url = f"http://127.0.0.1:{port}"
        try:
            with httpx2.Client(transport=httpx2.HTTPTransport(retries=10)) as client:
                while client.get(f"{url}/health").status_code != 200:
                    time.sleep(0.2)
            yield url
        finally:
            process.kill()


def judge(server, sdk, **options):
    url = server + ("/v1" if sdk == "openai" else "")
    return {"model": f"{sdk}:smollm2", "base_url": url, "max_retries": 0, "options": {"temperature": 0, **options}}


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_the_example_runs_on_a_real_model(project, server, sdk):
    env = {
        "OPENAI_BASE_URL": f"{server}/v1",
        "ANTHROPIC_BASE_URL": server,
        "OPENAI_API_KEY": "-",
        "ANTHROPIC_API_KEY": "-",
    }
    suite = {
        "agent": f"{ROOT}/examples/helpdesk/helpdesk.py:answer",
        "cases": f"{ROOT}/examples/helpdesk/cases.yaml",
        "timeout": 150,
    }

    done = project(
        "run",
        project.write("s.yaml", suite),
        "--case",
        "order_shipped",
        "--json",
        HELPDESK_MODEL=f"{sdk}:smollm2",
        **env,
    )

    (result,) = done.json["results"]
    assert (result["error"], result["status"], done.code) == (None, "fail", 1)
    assert result["usage"]["output_tokens"] > 0
    assert (result["usage"]["cost_usd"], result["unpriced_calls"]) == (None, result["steps"])
    assert "rule-based" not in done.err


def judged(server, sdk, **options):
    cases = [{"input": "What is the capital of France?", "reference": "Paris"}]
    suite = Suite(agent=lambda _: "It is Lyon.", cases=cases, checks="quality", judge=judge(server, sdk, **options))
    return evaluate(suite)


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_a_real_reply_that_is_cut_off_is_an_error(server, sdk):
    run = judged(server, sdk, max_tokens=6)
    (verdict,) = run.results[0].verdicts
    assert (verdict.status, run.gate.exit_code, verdict.usage.output_tokens) == ("error", 3, 6)
    assert "token limit" in verdict.reason


def test_a_real_reply_that_ignores_the_schema_is_an_error(server):
    (verdict,) = judged(server, "openai", max_tokens=120, response_format={"type": "text"}).results[0].verdicts
    assert (verdict.status, verdict.score) == ("error", None)
    assert verdict.details["reply"]


def test_a_real_reply_held_to_the_schema_is_read(server):
    # Its reasons ramble past any limit, so the tokens that close a string are made likelier.
    (verdict,) = judged(server, "openai", max_tokens=400, logit_bias=[['",', 6]]).results[0].verdicts
    assert verdict.status in ("pass", "fail"), verdict
    assert len(verdict.parts) == 4
