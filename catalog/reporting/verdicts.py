"""Verdicts as sentences. `catalog.statistics.verdicts` decides them; nothing is decided here."""

from dataclasses import dataclass

from catalog.reporting.tables import format_estimate
from catalog.result_schema import VariantResult, VerdictEvidence
from catalog.schema import RegionSource, StudyInfo
from catalog.statistics.verdicts import CHANCE, MARGIN, MIN_PATIENT_COUNT, Confounding
from catalog.variants import get_variant

NO_VERDICT_HEADLINE = "No verdict: no finished variant hides the disease"
_BASELINE_NAMES = {"mask": "the mask-only baseline", "roi-shape": "roi-shape (the outline alone)"}


@dataclass(frozen=True)
class VerdictText:
    """The wording of the verdict on one variant."""

    variant: str
    result: VariantResult
    evidence: VerdictEvidence
    study: StudyInfo
    is_frozen: bool
    region_source: RegionSource | None

    def format_headline(self) -> str:
        """Return the verdict as one short sentence without a full stop."""
        scope = self._describe_scope()
        if self.result["verdict"] == "shortcut":
            if self.is_frozen:
                return f"This model relies on a shortcut: it predicts the label {scope}"
            return f"This data set has a shortcut: the label can be predicted {scope}"
        if self.result["verdict"] == "no-shortcut":
            return f"No shortcut found: the model is at chance {scope}"
        subject = "that this model relies on a shortcut" if self.is_frozen else "a shortcut"
        return f"Inconclusive: these results neither show nor rule out {subject}"

    def format_sentences(self) -> str:
        """Return the estimate, the verdict with its reason, the adjustment and the caveats."""
        subject = f"the frozen model on {self.variant}" if self.is_frozen else self.variant
        sentences = [
            f"{self._describe_scope().capitalize()}, {subject} scores "
            f"{format_estimate(self.result['auc'])}: {self._describe_reason()}.",
            self._describe_adjustment(),
            *self.list_caveats(),
        ]
        return " ".join(filter(None, sentences))

    def list_caveats(self) -> list[str]:
        """Return what weakens the verdict without changing it."""
        caveats, count = [], self.evidence["unknown_patient_count"]
        if count:
            effect = "the CI may be too narrow"
            if not self.is_frozen:
                effect = "a model may score by recognising patients from its training images"
            total = self.study.image_count
            caveats.append(
                f"The patient is unknown for {count:,} of {total:,} images, so {effect}."
            )
        if self.study.cross_fold_duplicate_count is None and not self.is_frozen:
            unchecked = "unknown patients or duplicates" if count is None else "duplicates"
            caveats.append(f"This format-1 study was not checked for {unchecked}.")
        if self.result["verdict"] == "shortcut" and not self.study.has_boxes:
            caveats.append("Without boxes, nothing verifies that no disease is visible there.")
        elif self.result["verdict"] == "shortcut" and get_variant(self.variant).claim == "boxes":
            caveats.append("The boxes may miss some disease.")
        return caveats

    def _describe_scope(self) -> str:
        match get_variant(self.variant).claim:
            case "boxes":
                return "with the annotated boxes hidden"
            case "border":
                return "with the disease hidden" if self.study.has_boxes else "in the border"
            case "roi" if self.region_source != "detected":
                return "outside the region of interest"
            case _:
                return "outside the lungs"

    def _describe_reason(self) -> str:
        evidence, interval = self.evidence, self.evidence["interval"]
        corrected = "its interval"
        if (count := evidence["comparison_count"]) > 1:
            corrected = f"corrected for {count} variants, its interval"
        corrected += f" ({interval['low']:.3f} to {interval['high']:.3f})"
        gains, note = evidence["baseline_gains"], " after correction" if count > 1 else ""
        missing = " and ".join(_BASELINE_NAMES[name] for name in gains if gains[name] is None)
        beaten = " and ".join(
            f"{_BASELINE_NAMES[name]}, with a ΔAUC of {format_estimate(gain, '+.3f')}{note}"
            for name, gain in gains.items()
        )
        match evidence["reason"]:
            case "above-threshold":
                claim = "it relies on a shortcut" if self.is_frozen else "there is a shortcut"
                return f"{claim}. It beats {beaten}" if gains else claim
            case "within-margin":
                return f"no shortcut, since {corrected} is below the margin of {MARGIN}"
            case "mask-leakage":
                cause = "its masks alone predict the label (mask leakage)"
            case "unknown-leakage":
                cause = "mask leakage has not been ruled out"
            case "missing-folds":
                cause = "some folds are not finished"
            case "too-few-patients":
                cause = f"a verdict needs {MIN_PATIENT_COUNT} positive and negative patients each"
            case "missing-baseline":
                cause = f"the run lacks what it must beat: {missing}"
            case "within-baseline":
                cause = f"it is not shown to beat {beaten}"
            case "shared-patients":
                cause = "patients are in several folds, and the others alone do not show it"
            case "within-bias-bound":
                cause = (
                    f"{self._describe_bias()} could give up to {evidence['threshold']:.3f}, and "
                    f"{corrected} is not above that"
                )
            case "frozen-model":
                cause = "the model never saw a mask, so a low score proves little"
            case "below-chance":
                cause = "it is below chance, which suggests a shift between the folds"
            case "wide-interval":
                cause = f"{corrected} includes 0.5, and is too wide to rule out {MARGIN}"
        return f"inconclusive, since {cause}"

    def _describe_bias(self) -> str:
        causes = []
        if share := self.evidence["dropped_share"]:
            causes.append(f"dropping {share:.1%} of the positives")
        if (count := self.study.cross_fold_duplicate_count) and not self.is_frozen:
            causes.append(f"{count:,} images with a duplicate in another fold")
        return " and ".join(causes)

    def _describe_adjustment(self) -> str:
        by, confounding = self.result["by"], self.result["confounding"]
        if by is None or confounding is None:
            return ""
        known_share = self.result["known_share"] or 0
        known = f" (known for {known_share:.0%} of the images)" if known_share < 0.995 else ""
        if (adjusted := self.result["adjusted"]) is None:
            return f"These images cannot show whether {by}{known} explains it."
        conclusion = _describe_confounding(by, confounding, self.evidence["threshold"])
        return f"Adjusted for {by}{known} it scores {format_estimate(adjusted)}: {conclusion}."


def _describe_confounding(subject: str, confounding: Confounding, threshold: float) -> str:
    residual = "a residual shortcut is neither shown nor ruled out"
    if round(threshold, 3) > CHANCE:
        residual += f" (dropped or duplicate images could give {threshold:.3f})"
    return {
        "all": f"{subject} explains all of it, to within the margin of {MARGIN}",
        "part": f"{subject} explains part of it, and something else remains",
        "at-least-part": f"{subject} explains at least part of it, and {residual}",
        "not-all": f"it remains after adjustment, and {subject} is not shown to explain any of it",
        "inconclusive": f"whether {subject} explains it is inconclusive",
    }[confounding]


def describe_confounders(variant: str, result: VariantResult) -> str:
    """Return sentences on the leading significant confounders, or an empty string."""
    leading = next((entry for entry in result["confounders"] if entry["significant"]), None)
    if leading is None:
        return ""
    sentence = (
        f"The leading confounder is {leading['column']}. Without pixels it scores "
        f"{format_estimate(leading['label_auc'])}"
    )
    if leading["detectability"]:
        sentence += f", it can be read off {variant} at {format_estimate(leading['detectability'])}"
    sentence += (
        f", and adjusting for it lowers the AUC of {variant} by "
        f"{format_estimate(leading['explained'])}."
    )
    joint, evidence = result["joint"], result["evidence"]
    if joint and joint["adjusted"] and joint["confounding"] and evidence:
        *others, last = joint["columns"]
        outcome = _describe_confounding(
            "the combination", joint["confounding"], evidence["threshold"]
        )
        sentence += (
            f" Adjusted for {', '.join(others)} and {last} together, {variant} scores "
            f"{format_estimate(joint['adjusted'])}: {outcome}."
        )
    return sentence
