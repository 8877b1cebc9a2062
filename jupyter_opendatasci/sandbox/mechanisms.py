"""The confinement mechanisms, the system features that each needs, and the order in which they are tried."""

from collections.abc import Collection
from typing import Literal, NamedTuple

Feature = Literal["landlock", "seccomp", "broker"]
Mechanism = Literal["landlock", "landlock-static", "landlock-only", "seccomp-only", "sandbox-exec", "none"]


class MechanismSpec(NamedTuple):
    display_name: str
    features: tuple[Feature, ...] = ()
    fallback: Mechanism = "none"


MECHANISMS: dict[Mechanism, MechanismSpec] = {
    "landlock": MechanismSpec("Landlock and seccomp", ("landlock", "seccomp", "broker"), "landlock-static"),
    "landlock-static": MechanismSpec(
        "Landlock and seccomp without a listener", ("landlock", "seccomp"), "landlock-only"
    ),
    "landlock-only": MechanismSpec("Landlock alone", ("landlock",), "seccomp-only"),
    "seccomp-only": MechanismSpec("seccomp alone", ("seccomp",)),
    "sandbox-exec": MechanismSpec("sandbox-exec"),
    "none": MechanismSpec("none"),
}


class UnavailableError(Exception):
    """The system lacks `features`. The message names the cause and the remedy."""

    def __init__(self, message: str, *features: Feature) -> None:
        super().__init__(message)
        self.features = features


def select_fallback(mechanism: Mechanism, missing_features: Collection[Feature]) -> Mechanism:
    """Return the strongest mechanism after `mechanism` that needs none of `missing_features`."""
    fallback = MECHANISMS[mechanism].fallback
    if any(feature in missing_features for feature in MECHANISMS[fallback].features):
        return select_fallback(fallback, missing_features)
    return fallback


def needs_static_grants(mechanism: Mechanism) -> bool:
    """Return whether Landlock itself must grant the user's files, because no broker opens them."""
    features = MECHANISMS[mechanism].features
    return "landlock" in features and "broker" not in features
