"""Results as a person reads them."""

import re
from typing import Any

import pandas as pd

from ..serving.answers import json_items as json_items

_CONTROL = r"[\x00-\x1f\x7f-\x9f]"  # in an id or a title, these would reach the terminal
_HEADLINE = ("ndcg@10", "hr@10", "ndcg@20", "recall@20", "ndcg@50", "recall@50")


def table(frame: pd.DataFrame, **options: Any) -> str:
    shown = frame.replace(_CONTROL, " ", regex=True).rename(index=_label, columns=_label)
    return shown.to_string(float_format="{:.4f}".format, na_rep="", **options)


def _label(label: object) -> object:
    return _printable(label) if isinstance(label, str) else label


def note(text: str) -> str:
    return f"Note: {_printable(text)}."


def headline(metrics: list[str]) -> list[str]:
    usual = "rmse" not in metrics and set(_HEADLINE) <= set(metrics)
    return list(_HEADLINE) if usual else metrics


def report(result: dict[str, Any]) -> str:
    details, name = result["details"]["test"], result["model"]
    rows = {f"{name}, {split}": result[split] for split in ("validation", "test")}
    for i, bound in enumerate(("low", "high")):
        rows[f"  95% {bound}"] = {m: both[i] for m, both in details.get("intervals", {}).items()}
    for size, metrics in details.get("by_group_size", {}).items():
        rows[f"  size {size} ({metrics['cases']:,})"] = metrics
    rows |= {f"  {kind} items": details.get(f"{kind}_items") for kind in ("repeat", "new")}
    rows |= {
        f"{other}, test": m for other, m in details.get("baselines", {}).items() if other != name
    }
    rows[f"{name}, test with possible copies"] = details.get("with_possible_copies")
    for label, more in (
        ("a day old", details.get("day_old")),
        ("added", result["details"].get("added")),
    ):
        if more:
            rows[f"{name}, {label}"] = {m: more[m] for m in result["test"] if m in more}
            rows |= {
                f"{other}, {label}": m
                for other, m in more.get("baselines", {}).items()
                if other != name
            }
    frame = pd.DataFrame.from_dict({label: row for label, row in rows.items() if row}, "index")
    frame = frame.reindex([label for label, row in rows.items() if row])
    lines = [table(frame[headline([c for c in frame if c != "cases"])])] if len(frame) else []
    if "protocol" in details:
        visits = f"{details['cases']:,} visits of " if details["protocol"] == "replay" else ""
        lines.append(
            f"Test: {details['protocol']}, {visits}{details['groups']:,} groups; "
            f"{details['share_in_histories']:.1%} of its pairs stand in a member's history."
        )
    if ranking := details.get("ranking"):
        lines.append(
            f"Test: a random order has ndcg@10 {ranking['chance']:.4f}; from that (0) to the best "
            f"order (1), {name} is at {ranking['above_chance']:.2f}."
        )
    if made_up := details.get("synthetic_groups"):
        lines += ["", _synthetic_groups(made_up)]
    return "\n".join(lines + [note(text) for text in result["notes"]])


def _synthetic_groups(results: dict[str, Any]) -> str:
    rows = {
        f"{kind.replace('_', '-')}, {strategy}": metrics
        for kind in ("random", "like_minded")
        for strategy, metrics in results[kind].items()
    }
    heading = (
        f"{results['groups']} made-up groups of {results['size']} of each kind, by "
        f"{results['metric']} on each member's own hidden items:"
    )
    return f"{heading}\n{table(pd.DataFrame.from_dict(rows, 'index'))}"


def _printable(line: str) -> str:
    return re.sub(_CONTROL, " ", line)


def _numbers(label: str, values: dict[str, float] | None) -> str | None:
    return f"{label}: " + ", ".join(f"{n} {v:.3g}" for n, v in values.items()) if values else None


def recommendations(items: pd.DataFrame) -> str:
    lines = [f"Fallback: {items.attrs['fallback']}."] if "fallback" in items.attrs else []
    shown = items.drop(columns=["reason", "member_scores", "evidence"], errors="ignore")
    rows = table(shown, index=False).splitlines() if len(items) else ["No item remains."]
    lines.append(rows[0])
    for row, cells in zip(rows[1:], items.to_dict("records"), strict=True):
        details = (
            cells.get("reason"),
            _numbers("members' own scores", cells.get("member_scores")),
            _numbers("evidence", cells.get("evidence")),
        )
        lines += [row, *(f"    {_printable(detail)}" for detail in details if detail)]
    if weights := items.attrs.get("member_weights"):
        frame = pd.DataFrame.from_dict(weights, "index").rename(columns=lambda f: f"factor {f + 1}")
        lines += ["", table(frame.reset_index(names="member"), index=False)]
    return "\n".join(lines)


def mapping(values: dict[str, Any], indent: str = "") -> str:
    lines = []
    for name, value in values.items():
        label = _printable(f"{indent}{name.replace('_', ' ') if not indent else name}:")
        nested = isinstance(value, dict) and value
        lines.append(
            f"{label}\n{mapping(value, indent + '  ')}"
            if nested
            else f"{label} {'none' if value in ({}, []) else _printable(str(value))}"
        )
    return "\n".join(lines)
