"""The data-science agent and its workers."""

from jupyter_opendatasci.agent.agent import Agent
from jupyter_opendatasci.agent.workers import ConcurrentWorkerAgent

__all__ = ["Agent", "ConcurrentWorkerAgent"]
