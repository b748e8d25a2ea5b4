"""Which variants a command writes: those asked for, or those that the data supports."""

from collections.abc import Collection, Iterable

from catalog.errors import PneumoError
from catalog.variant_rules import Prerequisite
from catalog.variants import PAPER_VARIANT_NAMES, VARIANT_NAMES, get_variant, sort_variant_names
from pneumoprep.options import FollowUps

_OPTION_PREREQUISITES: dict[str, Prerequisite] = {
    "blur": "blur",
    "chest_masks": "chest",
    "roi_masks": "roi",
    "roi_dilation": "roi",
}


def list_default_variants(has_boxes: bool, has_chests: bool) -> list[str]:
    """With boxes, return the paper's seven. Without, return those that need none."""
    if has_boxes:
        return list(PAPER_VARIANT_NAMES)
    names = [name for name in PAPER_VARIANT_NAMES if get_variant(name).prerequisite is None]
    return [*names, *(_list_variants_needing("roi") if has_chests else []), "shuffled"]


def select_variants(
    requested: Iterable[str] | None, follow_ups: FollowUps, existing: Collection[str] = ()
) -> list[str]:
    """Validate variant names, and add the baselines that they are compared with.

    Args:
        requested: The names given by the user. If None, each option implies its variants.
        follow_ups: The options given by the user.
        existing: The variants that the study already has.

    Raises:
        PneumoError: A name is unknown, or an option applies to none of the variants.
    """
    names = [requested] if isinstance(requested, str) else list(requested or ())
    prerequisites = {get_variant(name).prerequisite for name in (*names, *existing)}
    for option, prerequisite in _OPTION_PREREQUISITES.items():
        if getattr(follow_ups, option) is None:
            continue
        candidates = _list_variants_needing(prerequisite)
        if requested is None:
            names += [name for name in candidates if name in existing] or candidates
        elif prerequisite not in prerequisites:
            raise PneumoError(
                f"--{option.replace('_', '-')} applies to {', '.join(candidates)}, and --variants "
                "has none of them. Add one, or leave the option out."
            )
    baselines = [get_variant(name).baseline for name in names]
    return sort_variant_names([*names, *(name for name in baselines if name in VARIANT_NAMES)])


def require_boxes(names: Iterable[str], has_boxes: bool) -> None:
    sampled_names = [name for name in names if get_variant(name).prerequisite == "sampled"]
    if sampled_names and not has_boxes:
        raise PneumoError(
            f"The labels have no boxes, which {', '.join(sampled_names)} would hide. Give a label "
            "table with a box for each positive, or choose other --variants."
        )


def _list_variants_needing(prerequisite: Prerequisite) -> list[str]:
    return [name for name in VARIANT_NAMES if get_variant(name).prerequisite == prerequisite]
