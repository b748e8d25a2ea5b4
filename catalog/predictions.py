"""A run's predictions, in the compact form that `analyse` and `compare` work on."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from catalog.columns import (
    FOLD,
    IMAGE_ID,
    KIND,
    LABEL,
    MASK_SCORE,
    PERSON,
    SCORE,
    VIEW,
    list_metadata_columns,
)
from catalog.errors import PneumoError, require_one_of
from catalog.runs import Runs
from catalog.statistics.auc import compute_auc
from catalog.statistics.baselines import compute_baseline_aucs
from catalog.statistics.confounders import Confounder
from catalog.statistics.intervals import Statistic, subtract_paired
from catalog.statistics.strata import assign_strata, find_known_rows

MAX_STRATUM_COUNT = 100


@dataclass(frozen=True)
class Cohort:
    """The images of a variant. Variants with equal images share one, and so its baselines."""

    images: pd.DataFrame
    """The images table, with `image_id` as a 64-bit hash and text as categories."""

    @cached_property
    def candidate_columns(self) -> list[str]:
        """The metadata columns that have at least two known values."""
        return [
            name
            for name in list_metadata_columns(self.images)
            if self.images[name][find_known_rows(self.images[name])].nunique() > 1
        ]

    @cached_property
    def baseline_aucs(self) -> dict[str, Statistic | None]:
        return compute_baseline_aucs(self.images)

    def count_strata(self, column: str) -> int:
        return assign_strata(self.images[column]).nunique()


@dataclass(frozen=True)
class Predictions:
    """The scores of one variant's finished folds."""

    cohort: Cohort
    scored: pd.DataFrame
    """`image_id`, `label`, `fold`, `person` and `score`, indexed by the cohort's rows."""
    auc: Statistic
    finished_folds: list[int]
    mask_scores: "pd.Series[float] | None"
    """The out-of-fold score from the mask alone, if the run recorded one."""

    def get_metadata(self, columns: list[str]) -> pd.DataFrame:
        return self.cohort.images.loc[self.scored.index, columns]

    def select_shared_rows(self, other: "Predictions") -> pd.DataFrame:
        """Return the rows of `scored` whose image `other` has scored too."""
        return self.scored[self.scored[IMAGE_ID].isin(other.scored[IMAGE_ID])]

    def compute_difference(self, other: "Predictions") -> Statistic | None:
        """Return this AUC minus that of `other`, on the images that both have scored."""
        return subtract_paired(self._compute_shared_auc(other), other._compute_shared_auc(self))

    def _compute_shared_auc(self, other: "Predictions") -> Statistic | None:
        shared = self.select_shared_rows(other)
        return self.auc if len(shared) == len(self.scored) else compute_auc(shared)


def is_frozen(runs: Runs) -> bool:
    """Return whether `runs` holds the scores of a model that was not trained on the study."""
    return runs.recipe.name == "external"


def load_predictions(runs: Runs) -> dict[str, Predictions]:
    """Return the predictions of each variant that has a finished fold.

    A frozen model has one model for all images, so they are all put in fold 0.

    Raises:
        PneumoError: No variant has a finished fold.
    """
    predictions: dict[str, Predictions] = {}
    for variant in runs.variants:
        scores = runs.predictions(variant)
        if scores.empty:
            continue
        images = _compact_images(runs.read_images(variant))
        mask_scores = images.pop(MASK_SCORE) if MASK_SCORE in images else None
        cohorts = (other.cohort for other in predictions.values())
        cohort = next((c for c in cohorts if c.images.equals(images)), Cohort(images))
        scored = images.loc[scores.index, [IMAGE_ID, LABEL, FOLD, PERSON]]
        finished_folds = [fold for fold in runs.fold_indices if scored[FOLD].eq(fold).any()]
        scored = scored.assign(score=scores[SCORE], fold=0 if is_frozen(runs) else scored[FOLD])
        if auc := compute_auc(scored):
            predictions[variant] = Predictions(cohort, scored, auc, finished_folds, mask_scores)
    if not predictions:
        raise PneumoError(
            f"{runs.path} has no finished fold for the label yet. Run `pneumotrain run` to its end."
        )
    return predictions


def require_stratum_column(predictions: Iterable[Predictions], by: str) -> None:
    """Raise `PneumoError` unless every variant's images can be stratified by column `by`."""
    for cohort in (variant.cohort for variant in predictions):
        structural = [name for name in (KIND, FOLD) if name in cohort.images]
        if by not in list_metadata_columns(cohort.images):
            require_one_of("--by", by, [*cohort.candidate_columns, *structural])
        if cohort.count_strata(by) > MAX_STRATUM_COUNT:
            raise PneumoError(
                f"{by} has over {MAX_STRATUM_COUNT} values. Choose a coarser column for --by."
            )


def choose_stratum_column(
    predictions: Iterable[Predictions], confounders: Iterable[Confounder]
) -> str | None:
    """Return the default for `--by`: the view, or else the leading significant confounder."""
    cohorts = [variant.cohort for variant in predictions]
    for name in (VIEW, *(entry["column"] for entry in confounders if entry["significant"])):
        if all(
            name in cohort.candidate_columns and cohort.count_strata(name) <= MAX_STRATUM_COUNT
            for cohort in cohorts
        ):
            return name
    return None


def _compact_images(images: pd.DataFrame) -> pd.DataFrame:
    images[IMAGE_ID] = pd.util.hash_array(images[IMAGE_ID].to_numpy(object), categorize=False)
    return images.astype(dict.fromkeys(images.select_dtypes(exclude="number"), "category"))
