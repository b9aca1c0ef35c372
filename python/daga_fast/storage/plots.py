"""The plots that runs leave behind."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from .files import replacing


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=110)


def training_curve(history: list[dict[str, Any]], path: Path) -> None:
    """A panel for each phase: the loss, and the validation score where there is one."""
    phases = list(
        pd.DataFrame([record for record in history if "loss" in record]).groupby(
            "phase", sort=False
        )
    )
    figure = Figure(figsize=(4 * len(phases), 3), layout="constrained")
    for axes, (name, epochs) in zip(
        figure.subplots(1, len(phases), squeeze=False)[0], phases, strict=True
    ):
        axes.plot(epochs["epoch"], epochs["loss"], ".-", color="C0")
        axes.set(title=name, xlabel="epoch")
        axes.set_ylabel("loss", color="C0")
        if "validation" in epochs and epochs["validation"].notna().any():
            other = axes.twinx()
            other.plot(epochs["epoch"], epochs["validation"], ".-", color="C1")
            other.set_ylabel("validation (higher is better)", color="C1")
    save(figure, path)


def comparison(table: pd.DataFrame, metrics: list[str], path: Path) -> None:
    """A panel for each metric: each model's mean, with its spread over the seeds."""
    figure = Figure(figsize=(1.5 + 3.2 * len(metrics), 1 + 0.35 * len(table)), layout="constrained")
    panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for axes, metric in zip(panels, metrics, strict=True):
        bars = axes.barh(table["model"], table[metric], xerr=table[f"{metric} sd"])
        axes.bar_label(bars, fmt="%.3f", padding=3)
        axes.set_title(metric)
        axes.margins(x=0.25)
    panels[0].invert_yaxis()
    save(figure, path)
