"""From a run's predictions to its figures: AUCs, verdicts, and what explains them."""

from pathlib import Path

import numpy as np
import pandas as pd

from catalog.columns import FOLD, VIEW
from catalog.evidence import choose_lead_variant, gather_evidence, get_leakage
from catalog.features import Features, read_features
from catalog.predictions import (
    Predictions,
    choose_stratum_column,
    load_predictions,
    require_stratum_column,
)
from catalog.result_schema import JointAdjustment, PartialEstimate, VerdictEvidence
from catalog.result_schema import Results as Results
from catalog.result_schema import VariantResult as VariantResult
from catalog.runs import Runs
from catalog.runtime.processes import limit_blas_threads
from catalog.statistics.adjustment import (
    Adjustment,
    compute_adjustment,
    compute_reliance,
    compute_stratum_aucs,
)
from catalog.statistics.auc import compute_auc, estimate_auc
from catalog.statistics.confounders import Confounder, rank_confounders
from catalog.statistics.detectability import estimate_detectability
from catalog.statistics.intervals import Estimate, estimate_interval
from catalog.statistics.verdicts import Confounding, Evidence, decide_confounding, decide_verdict
from catalog.variants import get_variant

MAX_JOINT_COLUMN_COUNT = 3


def analyse(runs: str | Path | Runs, by: str | None = None) -> Results:
    """Return the figures of each variant that has a finished fold, as in `table --json`.

    Args:
        runs: A RUNS directory. The study is not needed.
        by: The column of the images table to adjust for. By default the view if the study has
            views, and otherwise the leading significant confounder, if there is one.

    Raises:
        PneumoError: No fold is finished, a file is damaged, or `by` is no usable column.
    """
    runs = Runs.open(runs)
    return analyse_predictions(runs, load_predictions(runs), by)


def analyse_predictions(
    runs: Runs,
    predictions: dict[str, Predictions],
    by: str | None,
    *,
    lead_detectability_only: bool = False,
) -> Results:
    """Return what `analyse` does, given the result of `load_predictions(runs)`.

    With `lead_detectability_only`, detectability is None except in the lead variant, or in the
    first if none leads. It is the slowest figure, and no other figure depends on it.
    """
    if by is not None:
        require_stratum_column(predictions.values(), by)
    evidence = {
        name: gather_evidence(runs, predictions, name)
        for name in predictions
        if get_variant(name).claim
    }
    decisions = {name: decide_verdict(item) for name, item in evidence.items()}
    lead = choose_lead_variant(decisions) or next(iter(predictions))
    confounders = {
        name: _rank_confounders(
            variant_predictions,
            None if lead_detectability_only and name != lead else read_features(runs, name),
        )
        for name, variant_predictions in predictions.items()
    }
    if by is None:
        by = choose_stratum_column(predictions.values(), confounders[lead])
    return {
        name: _analyse_variant(runs, predictions, name, by, evidence.get(name), confounders[name])
        for name in predictions
    }


def _analyse_variant(
    runs: Runs,
    predictions: dict[str, Predictions],
    variant: str,
    by: str | None,
    evidence: Evidence | None,
    confounders: list[Confounder],
) -> VariantResult:
    variant_predictions = predictions[variant]
    fold_aucs = [
        auc.value
        for _, fold in variant_predictions.scored.groupby(FOLD)
        if (auc := compute_auc(fold))
    ]
    adjustment, within, reliance = Adjustment(None, None, 0), {}, None
    if by is not None:
        metadata = variant_predictions.get_metadata([by])
        adjustment = compute_adjustment(
            variant_predictions.scored, metadata, variant_predictions.auc
        )
        within = compute_stratum_aucs(variant_predictions.scored, metadata[by])
        reliance = compute_reliance(variant_predictions.scored, metadata[by])
    targets = {
        target: _estimate_auc_with_fold_count(runs.predictions(variant, target))
        for target in runs.list_targets(variant)
    }
    return VariantResult(
        auc_mean=variant_predictions.auc.value,
        auc_std=float(np.std(fold_aucs)),
        folds=fold_aucs,
        fold_numbers=variant_predictions.finished_folds,
        missing_folds=[
            fold for fold in runs.fold_indices if fold not in variant_predictions.finished_folds
        ],
        images=len(variant_predictions.scored),
        auc=variant_predictions.auc.estimate(),
        verdict=decide_verdict(evidence)[0] if evidence else None,
        evidence=_summarize_evidence(evidence, runs) if evidence else None,
        mask_leakage=get_leakage(runs, variant, variant_predictions),
        folds_by=runs.info.folds_by,
        by=by,
        within={stratum: estimate_interval(auc) for stratum, auc in within.items()},
        adjusted=estimate_interval(adjustment.auc),
        explained=estimate_interval(adjustment.loss),
        known_share=None if by is None else adjustment.known_share,
        confounding=None if by is None else _explain_shortcut(evidence, adjustment),
        reliance=estimate_interval(reliance),
        confounders=confounders,
        joint=_adjust_jointly(variant_predictions, confounders, evidence),
        differences={
            name: estimate_interval(difference)
            for name, other in predictions.items()
            if name != variant and (difference := variant_predictions.compute_difference(other))
        },
        baselines={
            name: estimate_interval(auc)
            for name, auc in variant_predictions.cohort.baseline_aucs.items()
        },
        view_auc=targets.get(VIEW),
        targets=targets,
        cross={
            name: _estimate_auc_with_fold_count(scored)
            for name in runs.variants
            if len(scored := runs.predictions(variant, tested_on=name))
        },
    )


def _rank_confounders(predictions: Predictions, features: Features | None) -> list[Confounder]:
    cohort, columns = predictions.cohort, predictions.cohort.candidate_columns
    detectability: dict[str, Estimate | None] = {}
    if features is not None:
        with limit_blas_threads():
            detectability = estimate_detectability(cohort.images, cohort.images[columns], features)
    metadata = predictions.get_metadata(columns)
    return rank_confounders(predictions.scored, metadata, cohort.baseline_aucs, detectability)


def _adjust_jointly(
    predictions: Predictions, confounders: list[Confounder], evidence: Evidence | None
) -> JointAdjustment | None:
    significant = [entry["column"] for entry in confounders if entry["significant"]]
    columns = significant[:MAX_JOINT_COLUMN_COUNT]
    if len(columns) < 2:
        return None
    metadata = predictions.get_metadata(columns)
    adjustment = compute_adjustment(predictions.scored, metadata, predictions.auc)
    return JointAdjustment(
        columns=columns,
        adjusted=estimate_interval(adjustment.auc),
        confounding=_explain_shortcut(evidence, adjustment),
    )


def _explain_shortcut(evidence: Evidence | None, adjustment: Adjustment) -> Confounding | None:
    if evidence is None or decide_verdict(evidence)[0] != "shortcut":
        return None
    return decide_confounding(evidence, adjustment)


def _summarize_evidence(evidence: Evidence, runs: Runs) -> VerdictEvidence:
    return VerdictEvidence(
        reason=decide_verdict(evidence)[1],
        interval=evidence.interval,
        comparison_count=evidence.comparison_count,
        threshold=evidence.threshold,
        dropped_share=evidence.dropped_share,
        baseline_gains={
            name: gain.estimate(evidence.comparison_count) if gain else None
            for name, gain in evidence.baseline_gains.items()
        },
        unknown_patient_count=runs.info.unknown_patient_count,
    )


def _estimate_auc_with_fold_count(scored: pd.DataFrame) -> PartialEstimate | None:
    auc = estimate_auc(scored) if len(scored) else None
    return PartialEstimate(**auc, folds=scored[FOLD].nunique()) if auc else None
