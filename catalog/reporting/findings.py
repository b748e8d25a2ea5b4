"""The audit's figures as sentences. A study with no views gets no sentence about views."""

from collections.abc import Iterator, Sequence

from catalog.audits.summary import Checks
from catalog.errors import format_count, format_truncated_list
from catalog.reporting.audit_tables import list_views
from catalog.reporting.leakage_findings import describe_leakage
from catalog.schema import StudyInfo


def list_findings(checks: Checks, info: StudyInfo) -> list[str]:
    """Return every finding, most serious first."""
    return [
        *list_mask_findings(checks),
        *list_cohort_findings(checks, info),
        *list_housekeeping(checks, info),
    ]


def list_mask_findings(checks: Checks) -> list[str]:
    return [*describe_leakage(checks), *_describe_non_chests(checks)]


def list_cohort_findings(checks: Checks, info: StudyInfo) -> list[str]:
    return [
        *_describe_coverage(checks),
        *_describe_dropped_images(checks),
        *_describe_patients(checks, info),
        *_describe_duplicates(checks),
    ]


def list_housekeeping(checks: Checks, info: StudyInfo) -> list[str]:
    return [
        *_describe_likeness(checks),
        *_describe_folds(checks, info),
        *_describe_provenance(checks),
    ]


def _describe_non_chests(checks: Checks) -> Iterator[str]:
    if (non_chests := checks["non_chests"]) and non_chests["images"] and non_chests["variants"]:
        yield (
            "Not recognised as a frontal chest radiograph: "
            f"{format_count(non_chests['images'], 'image')} "
            f"(positives: {non_chests['positives']:,}; "
            f"ids: {format_truncated_list(non_chests['image_ids'], 3)}). On such an image, the "
            f"masks of {', '.join(non_chests['variants'])} do not follow the anatomy."
        )


def _describe_coverage(checks: Checks) -> Iterator[str]:
    for name, variant in checks["variants"].items():
        if exposed := variant["coverage"]["exposed"]:
            yield (
                f"{name} leaves part of a box visible in {format_count(len(exposed), 'positive')}: "
                f"{variant['coverage']['visible_share']:.2%} of all boxed pixels, and up to "
                f"{max(exposed.values()):.0%} of one box "
                f"(most visible: {format_truncated_list(exposed, 3)})."
            )


def _describe_dropped_images(checks: Checks) -> Iterator[str]:
    cohorts: dict[tuple[str, ...], list[str]] = {}
    for name, variant in checks["variants"].items():
        if variant["dropped"]["images"]:
            cohorts.setdefault(tuple(variant["dropped"]["image_ids"]), []).append(name)
    for image_ids, names in cohorts.items():
        sentence = (
            f"Excluded from {', '.join(names)}: {format_count(len(image_ids), 'positive')} with a "
            "box that might stay visible."
        )
        if list_views(checks):
            dropped = checks["variants"][names[0]]["dropped"]
            view, share = next(iter(dropped["profile"]["view"].items()))
            sentence += (
                f" {share:.0%} of them have view {view}, against "
                f"{dropped['kept_positives']['view'].get(view, 0):.0%} of the positives kept."
            )
        yield sentence


def _describe_patients(checks: Checks, info: StudyInfo) -> Iterator[str]:
    people, unknown_count = checks["people"], checks["people"]["unknown_images"]
    if unknown_count:
        yield (
            f"The patient is unknown for {unknown_count:,} of {info.image_count:,} images, so one "
            "patient may be in both training and test data. Build with --people."
        )
    if not people["known"]:
        return
    if people["in_several_folds"]:
        yield (
            f"{people['in_several_folds']:,} of {people['people']:,} patients are in several folds "
            f"({people['their_images']:,} images), so a model can score by recognising them."
        )
    else:
        subject = "No known patient"
        if unknown_count == 0:
            subject = f"None of the {people['people']:,} patients"
        parts = "both sets of the official split" if info.folds_by == "split" else "two folds"
        yield f"{subject} is in {parts}."


def _describe_duplicates(checks: Checks) -> Iterator[str]:
    duplicates, kind = checks["near_duplicates"], "are identical or nearly identical to"
    if duplicates is None:
        duplicates, kind = checks["identical_images"], "have the same pixels as"
    if groups := duplicates["groups"]:
        yield (
            f"{sum(map(len, groups)):,} images {kind} another, in "
            f"{format_count(len(groups), 'group')} (first: {format_truncated_list(groups[0], 2)}). "
            f"Groups that span folds: {duplicates['across_folds']:,}. With both labels: "
            f"{duplicates['with_both_labels']:,}."
        )


def _describe_likeness(checks: Checks) -> Iterator[str]:
    pairs = [
        (view, measure, pair)
        for view, measures in checks["likeness"].items()
        for measure, pair in measures.items()
    ]
    if pairs:
        view, measure, pair = max(pairs, key=lambda item: abs(item[2]["gap"]))
        stratum = f" within {view}" if list_views(checks) else ""
        yield (
            f'Sampled boxes differ most from annotated ones in "{measure}"{stratum}: '
            f"{pair['sampled']:.3f} against {pair['annotated']:.3f}, or {abs(pair['gap']):.2f} SD."
        )


def _describe_folds(checks: Checks, info: StudyInfo) -> Iterator[str]:
    folds = checks["folds"]
    sizes = [fold["images"] for fold in folds]
    prevalences = [fold["positive_share"] for fold in folds]
    if info.folds_by == "split":
        yield (
            f"The official split has {sizes[0]:,} training images, {prevalences[0]:.1%} of them "
            f"positive, and {sizes[1]:,} test images, {prevalences[1]:.1%} of them positive."
        )
        return
    sentence = (
        f"Folds hold {_format_range(sizes, ',')} images, "
        f"{_format_range(prevalences, '.1%')} of them positive"
    )
    for view in list_views(checks)[:1]:
        shares = [fold["view"].get(view, 0) for fold in folds]
        sentence += f" and {_format_range(shares, '.1%')} with view {view}"
    yield f"{sentence}."


def _describe_provenance(checks: Checks) -> Iterator[str]:
    total = sum(sum(v["provenance"]["origins"].values()) for v in checks["variants"].values())
    if total:
        yield (
            f"All {total:,} mask rectangles were derived again from their source, and match the "
            "stored ones."
        )


def _format_range(values: Sequence[float], number_format: str) -> str:
    low, high = format(min(values), number_format), format(max(values), number_format)
    return low if low == high else f"{low} to {high}"
