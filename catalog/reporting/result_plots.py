"""Plots of a run's results."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from catalog.analysis import Results, VariantResult
from catalog.columns import FOLD, LABEL, SCORE
from catalog.locations import Location
from catalog.reporting.plots import (
    CHANCE,
    Axis,
    ForestPlot,
    ForestRow,
    HeatMap,
    Line,
    LinePlot,
    create_auc_axis,
)
from catalog.statistics.auc import Estimate
from catalog.statistics.verdicts import Reason
from catalog.variants import parse_fixed_percent

RATE_TICKS = (0, 0.2, 0.4, 0.6, 0.8, 1)
FALSE_POSITIVE_RATES = np.linspace(0, 1, 201)
INCONCLUSIVE_REASONS: dict[Reason, str] = {
    "missing-folds": "unfinished folds",
    "too-few-patients": "too few patients",
    "mask-leakage": "masks leak",
    "unknown-leakage": "masks may leak",
    "missing-baseline": "no baseline",
    "within-baseline": "outline may explain it",
    "shared-patients": "shared patients",
    "within-bias-bound": "possible bias",
    "frozen-model": "frozen model",
    "below-chance": "below chance",
    "wide-interval": "wide CI",
}


def build_forest_plot(figures: Results) -> ForestPlot:
    rows = [
        ForestRow(variant, result["auc"], result["verdict"] or "", _describe_reason(result))
        for variant, result in figures.items()
    ]
    return ForestPlot("forest", "AUC (95% CI)", rows)


def _describe_reason(result: VariantResult) -> str:
    return INCONCLUSIVE_REASONS.get(result["evidence"]["reason"], "") if result["evidence"] else ""


def build_location_map(variant: str, location: Location) -> HeatMap:
    return HeatMap(
        f"location-{variant}",
        f"{variant}: {'the peak is at the ' if location.exceeds_chance else ''}"
        f"{location.description}",
        "Effect on the score, in SD",
        {f"Signal in {variant}": np.array(location.map)},
        np.array(location.significant),
    )


def build_roc_plot(figures: Results, predictions: Mapping[str, pd.DataFrame]) -> LinePlot:
    """Average the folds' curves at each false positive rate, since each fold has its own model."""
    lines = []
    for variant, result in figures.items():
        curves = [
            np.interp(FALSE_POSITIVE_RATES, *roc_curve(rows[LABEL], rows[SCORE])[:2])
            for _, rows in predictions[variant].groupby(FOLD)
            if rows[LABEL].nunique() == 2
        ]
        label = f"{variant} ({result['auc']['value']:.3f})"
        lines.append(Line(label, [0, *FALSE_POSITIVE_RATES], [0, *np.mean(curves, axis=0)]))
    x_axis, y_axis = Axis("False positive rate", RATE_TICKS), Axis("True positive rate", RATE_TICKS)
    return LinePlot("roc", "ROC curves, with each AUC", x_axis, y_axis, lines, chance=(0, 1))


def build_hidden_share_plot(
    figures: Results, hidden_shares: Mapping[str, float]
) -> LinePlot | None:
    """Plot the AUC against the share that each `fixed-N` hides, if there are at least two."""
    fixed = {
        100 * hidden_shares[variant]: result
        for variant, result in figures.items()
        if parse_fixed_percent(variant) and variant in hidden_shares
    }
    if len(fixed) < 2:
        return None
    series: dict[str, dict[float, Estimate]] = {"AUC": {x: r["auc"] for x, r in fixed.items()}}
    if adjusted := {x: r["adjusted"] for x, r in fixed.items() if r["adjusted"]}:
        series[f"Adjusted for {next(iter(fixed.values()))['by']}"] = adjusted
    lines = [
        Line(
            label,
            list(points),
            [estimate["value"] for estimate in points.values()],
            [(estimate["low"], estimate["high"]) for estimate in points.values()],
        )
        for label, points in series.items()
    ]
    estimates = [estimate for points in series.values() for estimate in points.values()]
    return LinePlot(
        "hidden-share",
        "AUC against the size of the hidden square",
        Axis("Share of the image hidden (%)", range(int(min(fixed) - 1) // 10 * 10, 101, 10)),
        create_auc_axis("AUC (95% CI)", estimates),
        lines,
        chance=(CHANCE, CHANCE),
    )
