"""A run's figures as typed tables."""

from catalog.evidence import SHAPE_BASELINE
from catalog.reporting import published
from catalog.reporting.tables import Cell, Column, Table, format_estimate
from catalog.result_schema import Results, VariantResult
from catalog.variants import ORIGINAL, get_variant


def build_auc_table(results: Results, is_rsna: bool) -> Table:
    columns: dict[str, list[Cell]] = {
        "Variant": list(results),
        "Images": [result["images"] for result in results.values()],
        "AUC (95% CI)": [result["auc"] for result in results.values()],
    }
    if any(len(result["folds"]) > 1 for result in results.values()):
        columns["SD over folds"] = [
            result["auc_std"] if len(result["folds"]) > 1 else None for result in results.values()
        ]
    if any(result["missing_folds"] for result in results.values()):
        columns["Folds"] = [_format_fold_progress(result) for result in results.values()]
    if any(result["verdict"] for result in results.values()):
        columns["Mask leakage"] = [_format_leakage(result) for result in results.values()]
        columns["Verdict"] = [result["verdict"] or "" for result in results.values()]
    if is_rsna:
        columns["The paper"] = [published.AUCS.get(variant, "") for variant in results]
    rows = list(zip(*columns.values(), strict=True))
    note = published.LEAKAGE_NOTE if is_rsna and {*results} & published.LEAKING_VARIANTS else ""
    return Table("aucs", "AUC of each variant", list(columns), rows, note)


def build_confounder_table(variant: str, result: VariantResult) -> Table:
    confounders = result["confounders"]
    columns: dict[Column | str, list[Cell]] = {
        "Column": [entry["column"] for entry in confounders],
        "AUC for the label": [entry["label_auc"] for entry in confounders],
        "Detectability": [entry["detectability"] for entry in confounders],
        "Adjusted AUC": [entry["adjusted"] for entry in confounders],
        Column("AUC explained", "+.3f"): [entry["explained"] for entry in confounders],
        "Significant": ["yes" if entry["significant"] else "no" for entry in confounders],
    }
    note = (
        "Each column alone predicts the label at the first AUC. Detectability is how well the "
        f"column can be read off {variant}. "
    )
    if not any(columns["Detectability"]):
        del columns["Detectability"]
        note = ""
    note += (
        "The adjusted AUC compares only images that agree in the column. A significant column "
        "predicts the label and explains some AUC, after correction for the number of columns."
    )
    rows = list(zip(*columns.values(), strict=True))
    return Table("confounders", f"Confounders of {variant}", list(columns), rows, note)


def build_strata_table(results: Results) -> Table:
    by = next(iter(results.values()))["by"]
    strata = list(dict.fromkeys(name for result in results.values() for name in result["within"]))
    columns = ["Variant", f"Adjusted for {by}", "Reliance", *(f"Within {name}" for name in strata)]
    rows: list[list[Cell]] = [
        [variant, result["adjusted"], result["reliance"], *map(result["within"].get, strata)]
        for variant, result in results.items()
        if by is not None
    ]
    note = f"Reliance is the AUC of the score for {by} among images of one label: 0.5 is none."
    return Table("strata", f"AUC stratified by {by}", columns, rows, note)


def build_difference_table(results: Results) -> Table:
    """Compare each variant with `original`, and the pairs that the blurred variants exist for."""
    pairs = [(variant, ORIGINAL) for variant in results]
    pairs += [("fixed-70-blurred", "fixed-70"), ("fixed-70-blurred", "blurred")]
    pairs += [(v, SHAPE_BASELINE) for v in results if get_variant(v).prerequisite == "roi"]
    rows: list[list[Cell]] = [
        [f"{first} minus {second}", results[first]["differences"][second]]
        for first, second in pairs
        if first in results and second in results[first]["differences"]
    ]
    columns: list[Column | str] = ["On shared images", Column("ΔAUC (95% CI)", "+.3f")]
    return Table("differences", "Paired differences", columns, rows)


def build_target_table(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [variant, target, auc, auc["folds"]]
        for variant, result in results.items()
        for target, auc in result["targets"].items()
        if auc
    ]
    columns = ["Variant", "Target", "AUC (95% CI)", "Folds"]
    return Table("targets", "Models trained to predict a metadata column", columns, rows)


def build_cross_table(results: Results, lead_variant: str | None) -> Table:
    tested = [v for v in results if any(v in result["cross"] for result in results.values())]
    rows: list[list[Cell]] = [
        [variant, *(result["auc"] if v == variant else result["cross"].get(v) for v in tested)]
        for variant, result in results.items()
        if result["cross"]
    ]
    sentences = ["Each row's models are tested on the same folds of each column's variant."]
    if lead_variant and ORIGINAL in results:
        sentences.append(_describe_cross_test(results, lead_variant))
    sentences += [
        f"The test of {variant} on {other} has {auc['folds']} of {len(result['folds'])} folds."
        for variant, result in results.items()
        for other, auc in result["cross"].items()
        if auc and auc["folds"] < len(result["folds"])
    ]
    note = " ".join(filter(None, sentences))
    return Table("cross", "Cross tests", ["Trained on", *(f"On {v}" for v in tested)], rows, note)


def _describe_cross_test(results: Results, variant: str) -> str:
    auc, evidence = results[ORIGINAL]["cross"].get(variant), results[variant]["evidence"]
    if auc is None or evidence is None:
        return ""
    start = f"Models trained on whole images score {format_estimate(auc)} on {variant}"
    is_clean = results[variant]["verdict"] == "shortcut" and not evidence["baseline_gains"]
    if is_clean and auc["low"] > evidence["threshold"]:
        return f"{start}, so they use the shortcut too."
    return f"{start}. That neither shows nor rules out reliance: they never saw a mask."


def _format_fold_progress(result: VariantResult) -> str:
    finished_count = len(result["fold_numbers"])
    return f"{finished_count}/{finished_count + len(result['missing_folds'])}"


def _format_leakage(result: VariantResult) -> str:
    if result["evidence"] is None:
        return ""
    if result["evidence"]["baseline_gains"] and result["mask_leakage"] != "leak":
        return "set against a baseline"
    return {"pass": "none", "leak": "found", "unknown": "not ruled out"}[result["mask_leakage"]]
