"""What `pneumotrain compare` prints."""

from catalog.reporting.tables import Cell, Column, Table, format_estimate, format_table
from catalog.result_schema import Comparison, RunMetrics, VariantComparison
from catalog.statistics.intervals import Estimate


def build_comparison_table(comparison: Comparison) -> Table:
    """Return the result of `compare` as a table, with a row for each variant and metric."""
    by = next(iter(comparison.values()))["by"]
    rows: list[list[Cell]] = []
    for variant, result in comparison.items():
        a, b = _name_metrics(result["a"], by), _name_metrics(result["b"], by)
        rows += [
            [variant, metric, _get_value(a[metric]), _get_value(b[metric]), difference]
            for metric, difference in _name_metrics(result, by).items()
        ]
    note = (
        f"The worst-group AUC ranks the positives of one {by} group against the negatives of one. "
        f"Reliance is the AUC of the score for {by} among images of one label: 0.5 is none."
    )
    columns: list[Column | str] = [
        "Variant",
        "Metric",
        "A",
        "B",
        Column("B minus A (95% CI)", "+.3f"),
    ]
    return Table("comparison", "Paired comparison", columns, rows, note if by else "")


def format_comparison(comparison: Comparison) -> str:
    """Return the result of `compare` as text."""
    table = build_comparison_table(comparison)
    sentences = [_describe_change(variant, result) for variant, result in comparison.items()]
    return "\n\n".join(filter(None, [format_table(table), table.note, "\n".join(sentences)]))


def _name_metrics(metrics: RunMetrics, by: str | None) -> dict[str, Estimate | None]:
    if by is None:
        return {"AUC": metrics["auc"]}
    return {
        "AUC": metrics["auc"],
        f"AUC adjusted for {by}": metrics["adjusted"],
        **{f"AUC within {stratum}": auc for stratum, auc in metrics["within"].items()},
        "Worst-group AUC": metrics["worst_group"],
        f"Reliance on {by}": metrics["reliance"],
    }


def _get_value(estimate: Estimate | None) -> float | None:
    return estimate["value"] if estimate else None


def _describe_change(variant: str, result: VariantComparison) -> str:
    change, a, b = result["reliance"], result["a"]["reliance"], result["b"]["reliance"]
    if not (change and a and b):
        return f"On {variant}, the AUC changes by {format_estimate(result['auc'], '+.3f')}."
    verb = "falls" if change["high"] < 0 else "rises" if change["low"] > 0 else None
    values = f"from {a['value']:.3f} to {b['value']:.3f}"
    trend = f"{verb} {values}" if verb else f"goes {values}, which may be chance"
    return (
        f"On {variant}, reliance on {result['by']} {trend}, and the adjusted AUC changes by "
        f"{format_estimate(result['adjusted'], '+.3f')}."
    )
