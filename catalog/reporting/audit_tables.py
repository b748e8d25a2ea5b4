"""The audit's figures as typed tables. A study with no views gets no column about views."""

from collections import Counter

from catalog.audits.leakage import MARGIN, Leakage
from catalog.audits.summary import Checks
from catalog.columns import TRAINING_ONLY_FOLD, UNKNOWN
from catalog.reporting.tables import Cell, Column, Table
from catalog.schema import StudyInfo

MAX_VIEW_COUNT = 6


def list_views(checks: Checks) -> list[str]:
    """Return the study's views, most common first; none if no image has a known view."""
    counts: Counter[str] = Counter()
    for fold in checks["folds"]:
        counts.update({view: round(share * fold["images"]) for view, share in fold["view"].items()})
    return [] if set(counts) == {UNKNOWN} else [view for view, _ in counts.most_common()]


def has_constant_masks(leakage: Leakage) -> bool:
    """Return whether the leakage test found the same rectangles on every image."""
    auc = leakage["auc"]
    is_tested = leakage["is_baseline"] or leakage["swap_test"] != "not needed"
    return not is_tested and leakage["verdict"] == "pass" and (not auc or auc["low"] == auc["high"])


def describe_fold(fold: int, info: StudyInfo) -> str:
    """Return `fold 3`, or the part of an official split."""
    if info.folds_by == "split":
        return "training set" if fold == TRAINING_ONLY_FOLD else "test set"
    return f"fold {fold}"


def build_variant_table(checks: Checks) -> Table:
    variants = checks["variants"]
    coverages = [variant["coverage"] for variant in variants.values()]
    columns: dict[Column | str, list[Cell]] = {
        "Variant": list(variants),
        "Images": [variant["images"] for variant in variants.values()],
        Column("Image hidden", ".1%"): [coverage["hidden_share"] for coverage in coverages],
    }
    if any(coverage["boxes"] for coverage in coverages):
        visible_shares: list[Cell] = [float(coverage["visible_share"]) for coverage in coverages]
        columns[Column("Annotated boxes visible", ".2%")] = visible_shares
    columns["Mask leakage"] = [_format_leakage(variant["leak"]) for variant in variants.values()]
    rows = list(zip(*columns.values(), strict=True))
    note = "Shares are of the stored pixels."
    return Table("variants", "What each variant hides", list(columns), rows, note)


def build_leakage_table(checks: Checks) -> Table:
    """Return a row for each test of each variant whose masks differ between images."""
    views = sorted(list_views(checks)[:MAX_VIEW_COUNT])
    keys = views or [UNKNOWN]
    rows: list[list[Cell]] = []
    for name, variant in checks["variants"].items():
        leakage = variant["leak"]
        if not has_constant_masks(leakage):
            rows.append([name, "rectangle", *map(leakage["within"].get, keys)])
        if leakage["anatomy"]:
            rows.append([name, "swap", *map(leakage["anatomy"].get, keys)])
    titles = [f"AUC within {view} (95% CI)" for view in views] or ["AUC (95% CI)"]
    note = "In the rectangle test, a classifier predicts the label from a mask's corners alone. "
    if any(row[1] == "swap" for row in rows):
        note += (
            "In the swap test, it tells a positive's own boxes from boxes sampled for the same "
            "image, given the shape of its lungs. "
        )
    note += f"0.5 is chance, and an interval inside {MARGIN[0]} to {MARGIN[1]} rules leakage out."
    if any(variant["leak"]["is_baseline"] for variant in checks["variants"].values()):
        note += " For a mask that outlines the anatomy, the AUC is a baseline and not a defect."
    return Table("mask-leakage", "Mask leakage tests", ["Variant", "Test", *titles], rows, note)


def build_likeness_table(checks: Checks) -> Table:
    has_views = bool(list_views(checks))
    rows: list[list[Cell]] = [
        [f"{measure}, {view}" if has_views else measure, p["annotated"], p["sampled"], p["gap"]]
        for view, measures in list(checks["likeness"].items())[:MAX_VIEW_COUNT]
        for measure, p in measures.items()
    ]
    columns: list[Column | str] = ["Measure", "Annotated", "Sampled", Column("Gap in SD", "+.2f")]
    note = "Means. Positions and sizes are fractions of the image, and lungs are shares of images."
    return Table("likeness", "Annotated and sampled boxes", columns, rows, note)


def build_fold_table(checks: Checks, info: StudyInfo) -> Table:
    views = list_views(checks)[:MAX_VIEW_COUNT]
    shares = [Column(title, ".1%") for title in ("Positive", *(f"View {view}" for view in views))]
    rows: list[list[Cell]] = [
        [
            describe_fold(fold["fold"], info),
            fold["images"],
            fold["positive_share"],
            *(fold["view"].get(view, 0.0) for view in views),
        ]
        for fold in checks["folds"]
    ]
    return Table("folds", "Balance of the folds", ["Fold", "Images", *shares], rows)


def _format_leakage(leakage: Leakage) -> str:
    if leakage["verdict"] == "leak":
        return "found"
    if leakage["is_baseline"]:
        return "set against a baseline"
    return "none" if leakage["verdict"] == "pass" else "not ruled out"
