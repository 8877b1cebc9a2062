"""The questions that a running cell or command is waiting for. Any interface can answer them."""

import asyncio
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from ..messages import Question
from ..tools.context import parse_answer
from ..turns import generate_id
from .signals import Signal


class OpenQuestions:
    def __init__(self) -> None:
        self.open: dict[str, Question] = {}
        self._futures: dict[str, Future[str]] = {}
        self.answers: dict[str, str] = {}
        """The answer to each resolved question, by question id."""
        self.changed: Signal[[]] = Signal()

    async def ask(self, question: Question) -> str:
        question_id = generate_id()
        future = self._futures[question_id] = Future()
        # `open` is replaced instead of mutated, because other threads iterate over it.
        self.open = {**self.open, question_id: question}
        self.changed.emit()
        try:
            return await asyncio.wrap_future(future)
        finally:
            self.open = {key: other for key, other in self.open.items() if key != question_id}
            del self._futures[question_id]
            self.changed.emit()

    def submit_answer(self, question_id: str, text: str) -> bool:
        """Answer from any thread. Return False if the question is closed or `text` is not a valid answer."""
        question = self.open.get(question_id)
        choice = question and parse_answer(question, text)
        return bool(choice and self.resolve(question_id, choice))

    def resolve(self, question_id: str, choice: str) -> bool:
        """Answer with `choice`, which is not validated against the question's choices."""
        future = self._futures.get(question_id)
        if future and not future.done():
            with suppress(InvalidStateError):
                self.answers[question_id] = choice
                future.set_result(choice)
                return True
        return False

    def reject(self, question_id: str, error: Exception) -> None:
        """Raise `error` in the task that is waiting for `question_id`."""
        with suppress(KeyError, InvalidStateError):
            self._futures[question_id].set_exception(error)
