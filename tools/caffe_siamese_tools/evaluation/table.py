"""The figures as a table, for people."""

from __future__ import annotations

from typing import Any, List, Tuple

from caffe_siamese.errors import counted

Rows = List[Tuple[str, str]]  # of a name and a value


def _rate(rate: float) -> str:
    """A small rate keeps its digits, where a percentage would round it to zero."""
    return f"{rate:.1e}" if 0 < rate < 1e-3 else f"{rate:.2%}"


def _within(interval: list[float] | None, form: str = ".1%") -> str:
    return f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else ""


def rates_text(far: float, frr: float, intervals: dict[str, Any] | None = None) -> str:
    around_far, around_frr = (_within((intervals or {}).get(name)) for name in ("far", "frr"))
    return f"{_rate(far)} false accepts{around_far}, {_rate(frr)} false rejects{around_frr}"


def table(figures: dict[str, Any]) -> Rows:
    rows = _left_out(figures)
    if "same_pairs" in figures:
        rows += _pairs(figures)
    if forgeries := figures.get("forgeries"):
        wanted = ("pairs", "equal error rate", "at the stored threshold", "too little data")
        rows += [(f"skilled forgeries: {name}", value) for name, value in table(forgeries) if name.startswith(wanted)]
    if references := figures.get("references"):
        error = f"{references['eer']:.2%}{_within(references['intervals']['eer'])}"
        rows.append(("skilled forgeries against the gallery: equal error rate", error))
    rows += _search(figures)
    on_what = " against skilled forgeries" if forgeries else ""
    for key, name in ("raw_pixels", "raw pixels"), ("starting_weights", "starting weights"):
        if key in figures.get("baselines", ()):
            rows.append((f"for comparison, {name}", f"{figures['baselines'][key]:.2%} equal error{on_what}"))
    if figures.get("intervals"):
        rows.append(("in brackets", "95% intervals"))
    return rows + [(key, figures[key]) for key in ("note", "warning") if figures.get(key)]


def _left_out(figures: dict[str, Any]) -> Rows:
    rows = []
    if names := figures.get("nothing_found_in"):
        rows.append(("left out, as nothing was found", counted(len(names), "image")))
    if left_out := figures.get("left_out_images"):
        rows.append(("left out, as not new", counted(left_out, "image")))
    if seen := figures.get("seen_images"):
        rows.append(("not new to the model", f"{seen:,} of the {figures['images']:,} images"))
    return rows


def _pairs(figures: dict[str, Any]) -> Rows:
    rows = [("pairs", f"{figures['same_pairs']:,} same, {figures['different_pairs']:,} different")]
    if figures["eer"] is None:
        return [*rows, ("too little data", figures["too_little_data"])]
    intervals = figures.get("intervals", {})
    rows += [
        ("equal error rate", f"{figures['eer']:.2%}{_within(intervals.get('eer'))}"),
        ("ROC AUC", f"{figures['auc']:.4f}{_within(intervals.get('auc'), '.3f')}"),
        ("best accuracy", f"{figures['best_accuracy']:.2%}"),
    ]
    for far, tar in figures["tar_at_far"].items():
        around = _within(intervals.get("tar_at_far", {}).get(far))
        rows.append(
            (f"true accepts at {far} false", "too few pairs to measure" if tar is None else f"{tar:.2%}{around}")
        )
        if tar is None:
            break
    if at := figures.get("at_threshold"):
        rows.append((f"at the stored threshold, {at['threshold']:.4g}", rates_text(at["far"], at["frr"], intervals)))
    if folds := figures.get("folds"):
        spread = f"standard deviation {folds['std']:.2%}, standard error {folds['standard_error']:.2%}"
        rows.append((f"{len(folds['accuracies'])}-fold accuracy", f"{folds['mean']:.2%} ({spread})"))
    one_shot = f"{figures.get('one_shot_ways')}-way one-shot accuracy"
    for key, name in [("precision_at_1", "precision@1"), ("map_at_r", "MAP@R"), ("one_shot_accuracy", one_shot)]:
        if key in figures:
            rows.append((name, f"{figures[key]:.2%}"))
    return rows


def _search(figures: dict[str, Any]) -> Rows:
    if "rank_1" not in figures:
        return []
    rows = [("search", f"{counted(figures['probes'], 'probe')} in {counted(figures['gallery_images'], 'image')}")]
    for key, name in ("rank_1", "rank 1"), ("rank_5", "rank 5"), ("map", "mAP"):
        rows.append((name, f"{figures[key]:.2%}{_within(figures['intervals'][key])}"))
    if open_set := figures.get("open_set"):
        rows.append(("open set", f"{open_set['known_probes']:,} known, {counted(open_set['strangers'], 'stranger')}"))
        for far, rate in open_set["identified_at_far"].items():
            rows += [] if rate is None else [(f"identified at {far} strangers named", f"{rate:.2%}")]
        if at := open_set.get("at_threshold"):
            for key in "identified", "misnamed", "strangers_named":
                name = f"as 'identify' decides: {key.replace('_', ' ')}"
                rows.append((name, f"{_rate(at[key])}{_within(open_set['intervals'].get(key))}"))
    return rows


def table_text(figures: dict[str, Any]) -> str:
    rows = table(figures)
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:{width}}  {value}" for name, value in rows)
