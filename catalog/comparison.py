"""Paired differences between two runs on one study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from catalog.errors import PneumoError
from catalog.identity import require_same_study
from catalog.predictions import (
    Predictions,
    choose_stratum_column,
    is_frozen,
    load_predictions,
    require_stratum_column,
)
from catalog.result_schema import Comparison, RunMetrics, VariantComparison
from catalog.runs import Runs
from catalog.statistics.adjustment import (
    compute_adjustment,
    compute_reliance,
    compute_stratum_aucs,
    compute_worst_group_auc,
)
from catalog.statistics.auc import compute_auc
from catalog.statistics.confounders import rank_confounders
from catalog.statistics.intervals import Statistic, estimate_interval, subtract_paired


@dataclass(frozen=True)
class _Metrics:
    auc: Statistic | None
    adjusted: Statistic | None
    worst_group: Statistic | None
    reliance: Statistic | None
    within: dict[str, Statistic | None]

    def __sub__(self, other: "_Metrics") -> "_Metrics":
        return _Metrics(
            subtract_paired(self.auc, other.auc),
            subtract_paired(self.adjusted, other.adjusted),
            subtract_paired(self.worst_group, other.worst_group),
            subtract_paired(self.reliance, other.reliance),
            {name: subtract_paired(auc, other.within[name]) for name, auc in self.within.items()},
        )

    def estimate(self) -> RunMetrics:
        return RunMetrics(
            auc=estimate_interval(self.auc),
            adjusted=estimate_interval(self.adjusted),
            worst_group=estimate_interval(self.worst_group),
            reliance=estimate_interval(self.reliance),
            within={name: estimate_interval(auc) for name, auc in self.within.items()},
        )


def compare(
    runs_a: str | Path | Runs, runs_b: str | Path | Runs, by: str | None = None
) -> Comparison:
    """Return run B minus run A for each variant that both have, as in `compare --json`.

    Args:
        runs_a: The reference run, such as the unweighted one.
        runs_b: Another run on the same study. Only images that both have scored are used.
        by: The column for the adjusted AUC, the worst group and the reliance. By default the
            column that a run balanced, and otherwise as for `analyse`.

    Raises:
        PneumoError: The runs are of different studies or share no scored image, or `by` is no
            usable column.
    """
    runs_a, runs_b = Runs.open(runs_a), Runs.open(runs_b)
    require_same_study(runs_a, runs_b, "Only runs on one study can be compared.")
    all_a, all_b = load_predictions(runs_a), load_predictions(runs_b)
    pairs = {
        name: (a, all_b[name])
        for name, a in all_a.items()
        if name in all_b and len(a.select_shared_rows(all_b[name]))
    }
    if not pairs:
        raise PneumoError(
            f"{runs_a.path} and {runs_b.path} have no finished fold of a variant in common. "
            "Run both with the same --variants."
        )
    by = by or runs_b.recipe.balance or runs_a.recipe.balance
    # A column from `add --metadata` may be in the later run only.
    sources = {name: b if by in b.cohort.images else a for name, (a, b) in pairs.items()}
    if by is None:
        by = _choose_column(list(sources.values()))
    else:
        require_stratum_column(sources.values(), by)
    comparison: Comparison = {}
    for name, (a, b) in pairs.items():
        scored_a, scored_b = a.select_shared_rows(b), b.select_shared_rows(a)
        if is_frozen(runs_a) != is_frozen(runs_b):  # the same pairs of images for both runs
            folds = (scored_b if is_frozen(runs_a) else scored_a)["fold"]
            scored_a, scored_b = scored_a.assign(fold=folds), scored_b.assign(fold=folds)
        column = None if by is None else sources[name].cohort.images.loc[scored_a.index, by]
        metrics_a, metrics_b = _measure_run(scored_a, column), _measure_run(scored_b, column)
        comparison[name] = VariantComparison(
            **(metrics_b - metrics_a).estimate(),
            images=len(scored_a),
            by=by,
            a=metrics_a.estimate(),
            b=metrics_b.estimate(),
        )
    return comparison


def _choose_column(predictions: list[Predictions]) -> str | None:
    first = predictions[0]
    metadata = first.get_metadata(first.cohort.candidate_columns)
    confounders = rank_confounders(first.scored, metadata, first.cohort.baseline_aucs, {})
    return choose_stratum_column(predictions, confounders)


def _measure_run(scored: pd.DataFrame, column: "pd.Series[Any] | None") -> _Metrics:
    auc = compute_auc(scored)
    if column is None:
        return _Metrics(auc, None, None, None, {})
    return _Metrics(
        auc,
        compute_adjustment(scored, column.to_frame(), auc).auc,
        compute_worst_group_auc(scored, column),
        compute_reliance(scored, column),
        compute_stratum_aucs(scored, column),
    )
