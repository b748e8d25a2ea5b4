"""The balance of label and view across folds."""

from typing import TypedDict

import pandas as pd

from catalog.audits.cohort import compute_shares
from catalog.columns import FOLD, LABEL, VIEW


class FoldBalance(TypedDict):
    fold: int
    images: int
    positive_share: float
    view: dict[str, float]


def measure_fold_balance(images: pd.DataFrame) -> list[FoldBalance]:
    """Return the size, prevalence and view shares of each fold of an images table."""
    return [
        FoldBalance(
            fold=int(rows[FOLD].iloc[0]),
            images=len(rows),
            positive_share=float(rows[LABEL].mean()),
            view=compute_shares(rows[VIEW]),
        )
        for _, rows in images.groupby(FOLD)
    ]
