"""Formats the question that precedes running code without full confinement."""

from ..sandbox.base import Confinement

_RISKS = {
    "writes": "change your files",
    "other directories": "read files outside the workspace",
    "secret files": "read dot-files and secret files",
    "network": "use the network",
    "signals": "signal your other processes",
    "other processes": "inspect your other processes",
}


def format_confinement_question(confinement: Confinement) -> str:
    """Return a question that names the missing feature, the fix and the state of each guard."""
    if not confinement.is_partial:
        return (
            f"Code cannot be confined on this system: {confinement.problem} It would run in a separate "
            "process, but could read and change your files and use the network. Run it anyway?"
        )
    enforced = [name for name, is_enforced in confinement.guards.items() if is_enforced]
    failed = [name for name in confinement.guards if name not in enforced]
    if failed:
        risks = ", ".join(_RISKS.get(name, name) for name in failed)
        consequence = f"Guards that fail: {', '.join(failed)}. Code could {risks}."
    else:
        consequence = (
            "Code could see the names of hidden files, and read a secret file that appears during a step."
        )
    return (
        f"Code can be only partly confined on this system, by {confinement.mechanism}. {confinement.problem} "
        f"Guards that hold: {', '.join(enforced)}. {consequence} Run it anyway?"
    )
