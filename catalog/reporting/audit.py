"""The audit of a study, with its sentences and tables."""

from dataclasses import dataclass
from pathlib import Path

from catalog.audits.summary import Checks, run_checks
from catalog.reporting.audit_tables import build_leakage_table, build_variant_table
from catalog.reporting.findings import list_findings
from catalog.reporting.results import describe_study
from catalog.reporting.tables import build_baseline_table, format_table
from catalog.schema import StudyInfo
from catalog.study import Study


class AuditFigures(Checks):
    findings: list[str]


@dataclass(frozen=True)
class Audit:
    """The result of `audit`. As a string, it is what `pneumocatalog audit` prints."""

    info: StudyInfo
    figures: AuditFigures
    """What `--json` prints. docs/audit.md defines the keys."""

    @property
    def leaking(self) -> list[str]:
        """The variants whose masks leak the label."""
        variants = self.figures["variants"]
        return [name for name, variant in variants.items() if variant["verdict"] == "leak"]

    def __str__(self) -> str:
        tables = [
            build_variant_table(self.figures),
            build_leakage_table(self.figures),
            build_baseline_table(self.figures["baselines"]),
        ]
        parts = [
            f"{describe_study(self.info)}.",
            *(f"{table.title}\n{format_table(table)}\n{table.note}" for table in tables if table),
            "\n".join(f"- {sentence}" for sentence in self.figures["findings"]),
        ]
        return "\n\n".join(parts)


def audit(study: str | Path | Study) -> Audit:
    """Check every variant's masks, and the study's cohort and folds. No model is trained.

    Args:
        study: A study or its directory.

    Returns:
        The figures and findings. Mask leakage is part of the result, and raises nothing.

    Raises:
        PneumoError: The study is damaged or unfinished.
    """
    study = Study.open(study)
    checks = run_checks(study)
    return Audit(study.info, {"findings": list_findings(checks, study.info), **checks})
