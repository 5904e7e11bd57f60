"""The figures as a table, for people."""

from __future__ import annotations

from typing import Any

from caffe_siamese.errors import counted


def rates_text(far: float, frr: float) -> str:
    """A small rate keeps its digits, where a percentage would round it to zero."""
    accepts, rejects = (f"{rate:.1e}" if 0 < rate < 1e-3 else f"{rate:.2%}" for rate in (far, frr))
    return f"{accepts} false accepts, {rejects} false rejects"


def table(figures: dict[str, Any]) -> list[tuple[str, str]]:
    """The figures as rows of a name and a value, for people."""
    rows = [
        ("pairs", f"{figures['same_pairs']:,} same, {figures['different_pairs']:,} different"),
        ("equal error rate", f"{figures['eer']:.2%}"),
        ("ROC AUC", f"{figures['auc']:.4f}"),
        ("best accuracy", f"{figures['best_accuracy']:.2%}"),
    ]
    if seen := figures.get("seen_images"):
        rows.insert(0, ("not new to the model", f"{seen:,} of the {figures['images']:,} images"))
    if left_out := figures.get("left_out_images"):
        rows.insert(0, ("left out, as not new", counted(left_out, "image")))
    if names := figures.get("nothing_found_in"):
        rows.insert(0, ("left out, as nothing was found", counted(len(names), "image")))
    for far, tar in figures["tar_at_far"].items():
        rows.append((f"true accepts at {far} false", "too few pairs to measure" if tar is None else f"{tar:.2%}"))
    if at := figures.get("at_threshold"):
        rows.append((f"at the stored threshold, {at['threshold']:.4g}", rates_text(at["far"], at["frr"])))
    if folds := figures.get("folds"):
        spread = f"standard deviation {folds['std']:.2%}, standard error {folds['standard_error']:.2%}"
        rows.append((f"{len(folds['accuracies'])}-fold accuracy", f"{folds['mean']:.2%} ({spread})"))
    one_shot = f"{figures.get('one_shot_ways')}-way one-shot accuracy"
    for key, name in [("precision_at_1", "precision@1"), ("map_at_r", "MAP@R"), ("one_shot_accuracy", one_shot)]:
        if key in figures:
            rows.append((name, f"{figures[key]:.2%}"))
    if forgeries := figures.get("forgeries"):
        wanted = ("pairs", "equal error rate", "at the stored threshold")
        rows += [(f"skilled forgeries: {name}", value) for name, value in table(forgeries) if name.startswith(wanted)]
    return rows


def table_text(figures: dict[str, Any]) -> str:
    rows = table(figures)
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:{width}}  {value}" for name, value in rows)
