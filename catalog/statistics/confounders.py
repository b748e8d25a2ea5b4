"""Ranking metadata columns as explanations of a model's AUC."""

from collections.abc import Mapping
from typing import TypedDict

import pandas as pd

from catalog.statistics.adjustment import compute_adjustment
from catalog.statistics.auc import compute_auc
from catalog.statistics.intervals import Estimate, Statistic, estimate_interval
from catalog.statistics.verdicts import CHANCE, exceeds_bound


class Confounder(TypedDict):
    """One metadata column, as a candidate explanation of a variant's AUC."""

    column: str
    label_auc: Estimate | None
    """How well the column alone predicts the label."""
    detectability: Estimate | None
    """How well the column can be read off the variant. None without cached features."""
    adjusted: Estimate | None
    explained: Estimate | None
    """The plain AUC minus the adjusted one, on the images where the column is known."""
    known_share: float
    significant: bool
    """Whether `label_auc` exceeds chance and `explained` 0, corrected for the column count."""


def rank_confounders(
    scored: pd.DataFrame,
    metadata: pd.DataFrame,
    label_aucs: Mapping[str, Statistic | None],
    detectability: Mapping[str, Estimate | None],
) -> list[Confounder]:
    """Return a `Confounder` for each column of `metadata`, strongest first.

    Significant columns come first. The order is then by the lower confidence bound of the
    explained AUC, so that a column cannot lead by noise, times the share of known values.

    Args:
        scored: The test images, with `label`, `score`, `fold` and `person`.
        metadata: The candidate columns, with the rows of `scored`.
        label_aucs: The metadata-only baseline of each column.
        detectability: The result of `estimate_detectability`, or an empty mapping.
    """
    plain, column_count, confounders = compute_auc(scored), len(metadata.columns), []
    for name in metadata.columns:
        adjustment = compute_adjustment(scored, metadata[[name]], plain)
        confounders.append(
            Confounder(
                column=name,
                label_auc=estimate_interval(label_aucs.get(name)),
                detectability=detectability.get(name),
                adjusted=estimate_interval(adjustment.auc),
                explained=estimate_interval(adjustment.loss),
                known_share=adjustment.known_share,
                significant=exceeds_bound(label_aucs.get(name), CHANCE, column_count)
                and exceeds_bound(adjustment.loss, 0, column_count),
            )
        )
    return sorted(confounders, key=_get_strength, reverse=True)


def _get_strength(confounder: Confounder) -> tuple[bool, float]:
    explained = confounder["explained"]
    lower_bound = explained["low"] if explained else -1
    return confounder["significant"], min(lower_bound, lower_bound * confounder["known_share"])
