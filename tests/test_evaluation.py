"""Tests the accuracy benchmark's scoring and resumption with scripted replies."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fake_server import Reply, python_reply, text_reply


@pytest.fixture
def evaluate(tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / "a.csv").write_text("n\n1\n2\n")
    question = {
        "level": "easy",
        "file_name": "a.csv",
        "question": "Sum?",
        "constraints": "",
        "format": "@sum[x]",
    }
    for name, row in {"questions": question, "labels": {"common_answers": [["sum", "3"]]}}.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(json.dumps({"id": n} | row) for n in (1, 2, 3)))

    def run_benchmark(*arguments):
        command = [sys.executable, "-m", "benchmarks.accuracy", tmp_path, "--out", tmp_path / "out"]
        return subprocess.run(
            [*command, "--max-steps", "2", *arguments],
            cwd=Path(__file__).parents[1],
            capture_output=True,
            text=True,
        )

    return run_benchmark


def test_server_error_stops_run_and_resume_skips_completed_questions(evaluate, server):
    server.queue_replies(python_reply("print(df.n.sum())"), text_reply("@sum[3.0]"), Reply(fault=401))
    process = evaluate()
    assert process.returncode == 1 and "did not accept the key" in process.stderr
    server.reset()
    server.queue_replies(
        python_reply("print(df.n.max())"),
        text_reply("@sum[2]"),
        python_reply("print(1)"),
        python_reply("print(2)"),
    )
    assert "1 of 3 right, 2 wrong (1 unanswered); 6 model calls" in evaluate().stdout
    assert "another --out" in evaluate("--max-steps", "3").stderr


def test_interrupted_stream_is_not_scored(evaluate, server, tmp_path):
    server.queue_replies(*[Reply(fault="error_event")] * 3)
    assert "was interrupted" in evaluate("--ids", "1").stderr
    assert not (tmp_path / "out/opendatasci/results.jsonl").read_text()


def test_truncated_reply_is_scored_as_wrong(evaluate, server):
    server.queue_replies(*[text_reply("It is", fault="max_tokens")] * 2)
    assert "0 of 1 right" in evaluate("--ids", "1").stdout


def test_unknown_question_id_is_rejected(evaluate):
    assert "[99]" in evaluate("--ids", "1", "99").stderr
