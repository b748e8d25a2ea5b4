"""The check that two directories belong to the same study."""

from pathlib import Path
from typing import Protocol

from catalog.errors import PneumoError
from catalog.schema import StudyInfo

SEPARATE_DIRECTORIES_HINT = "Use one directory for each study."


class StudyArtifact(Protocol):
    """A study, a store or a RUNS directory."""

    @property
    def path(self) -> Path: ...

    @property
    def info(self) -> StudyInfo: ...

    def get_store_ids(self) -> dict[str, str]:
        """Return the store id of each variant."""


def require_same_study(
    first: StudyArtifact, second: StudyArtifact, hint: str = SEPARATE_DIRECTORIES_HINT
) -> None:
    """Raise `PneumoError` unless the study ids and the shared variants' store ids are equal."""
    first_ids = {"Study": first.info.id, **_label_store_ids(first)}
    second_ids = {"Study": second.info.id, **_label_store_ids(second)}
    for name, first_id in first_ids.items():
        if second_ids.get(name, first_id) != first_id:
            raise PneumoError(
                f"{name} id mismatch: {first.path} has {first_id}, and {second.path} has "
                f"{second_ids[name]}, so it is from another study. {hint}"
            )


def _label_store_ids(artifact: StudyArtifact) -> dict[str, str]:
    return {f"{name} store": store_id for name, store_id in artifact.get_store_ids().items()}
