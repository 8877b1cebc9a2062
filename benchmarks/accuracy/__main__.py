import argparse
import importlib
import json
import time
from dataclasses import asdict
from pathlib import Path

from jupyter_opendatasci import models
from jupyter_opendatasci.config import OpenDataSciConfig
from jupyter_opendatasci.errors import OpenDataSciError

from .dataset import load_questions

RUNNER_MODULES = {"opendatasci": ".notebook_runner", "smolagents": ".smolagents_runner"}


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures answer accuracy with the configured model.")
    parser.add_argument("directory", type=Path, help="questions, labels and tables in DABench's format")
    parser.add_argument("--out", type=Path, required=True, help="output directory; reuse it to resume")
    parser.add_argument("--agent", choices=RUNNER_MODULES, default="opendatasci")
    parser.add_argument("--level", choices=("easy", "medium", "hard"))
    parser.add_argument("--ids", type=int, nargs="+")
    parser.add_argument("--max-steps", type=int, default=12)
    options = parser.parse_args()
    questions = [
        question
        for question in load_questions(options.directory)
        if options.level in (None, question.level) and (not options.ids or question.id in options.ids)
    ]
    if unknown := set(options.ids or ()) - {question.id for question in questions}:
        raise SystemExit(f"No question matches the ids {sorted(unknown)}. Check --ids and --level.")
    transcripts = options.out / options.agent
    transcripts.mkdir(parents=True, exist_ok=True)
    log = transcripts / "results.jsonl"
    log.touch()
    results = {row["id"]: row for row in map(json.loads, log.read_text(encoding="utf-8").splitlines())}
    settings = {"model": models.create_model(OpenDataSciConfig()).name, "max_steps": options.max_steps}
    for row in results.values():
        if (previous := {name: row[name] for name in settings}) != settings:
            raise SystemExit(f"{log} is from a run with {previous}. Use those, or give another --out.")
    if pending := [question for question in questions if question.id not in results]:
        runner = importlib.import_module(RUNNER_MODULES[options.agent], __package__)
        with runner.open_runner(options.max_steps, transcripts) as ask_question:
            for question in pending:
                started = time.monotonic()
                attempt = ask_question(question)
                row = {"id": question.id, "right": question.is_correct(attempt.answer), **asdict(attempt)}
                results[question.id] = row | settings | {"seconds": round(time.monotonic() - started, 1)}
                with log.open("a", encoding="utf-8") as file:
                    print(json.dumps(results[question.id]), file=file)
                result_label = "right" if row["right"] else "wrong"
                print(question.id, result_label, repr(attempt.answer[-80:]), flush=True)
    print_summary(f"{options.agent} on {settings['model']}", [results[question.id] for question in questions])


def print_summary(title: str, rows: list[dict]) -> None:
    correct, costs = sum(row["right"] for row in rows), [row["cost"] for row in rows]
    steps, tokens, seconds = (sum(row[name] for row in rows) for name in ("steps", "tokens", "seconds"))
    blank = sum(not row["answer"] for row in rows)
    cost = "cost unknown" if None in costs else f"${sum(costs):.2f}"
    print(
        f"{title}: {correct} of {len(rows)} right, {len(rows) - correct} wrong "
        f"({blank} unanswered); {steps} model calls, {tokens:,} tokens, {cost}, {seconds / 60:.1f} minutes"
    )


try:
    main()
except OpenDataSciError as error:
    raise SystemExit(str(error)) from None
except KeyboardInterrupt:
    raise SystemExit("Stopped. Give the same --out to resume.") from None
