"""Every accuracy table in docs/accuracy.md.

    python -m bench.accuracy [STUDY ...] [--device cuda]

runs the studies (all by default), keeps their results in bench/accuracy.json and rewrites the
tables. The whole takes about an hour on two CPU cores.
"""

import argparse
import json
from dataclasses import dataclass, field

from daga_fast import compare

from .report import ROOT, fill

RESULTS = ROOT / "bench/accuracy.json"
FULL = ("ndcg@20", "ndcg@50", "recall@20", "recall@50")
SAMPLED = ("hr@10", "ndcg@10")
RATED = ("rmse", "mae", "rmse_without_criteria", "mae_without_criteria")
COUNTING = ["popular", "votes", "usual"]
SHORT = "daga:sampled_items=0:input_dropout=0.4:dropout=0.2:pretrain_epochs=10:epochs=4"
SCENARIOS = [f"ca-mcgrs-paper:scenario={name}" for name in ("GRS", "MCGRS", "MC", "SC")]


@dataclass
class Study:
    data: str
    models: list[str]
    metrics: tuple[str, ...] = FULL
    seeds: tuple[int, ...] = (0,)
    options: dict = field(default_factory=dict)


def varied(*changes: str) -> list[str]:
    return [f"{SHORT}:{change}" for change in changes]


THREE = (0, 1, 2)
STUDIES = {
    "weeplaces": Study("weeplaces", [*COUNTING[:2], "daga", "daga-plus"], seeds=THREE),
    "no-histories": Study(
        "weeplaces",
        [*COUNTING[:2], "daga-plus"],
        seeds=THREE,
        options={"individual_histories": False},
    ),
    "mafengwo": Study("mafengwo", [*COUNTING, "daga", "counts", "daga-plus"], SAMPLED, THREE),
    "camra2011": Study("camra2011", [*COUNTING, "daga-plus"], SAMPLED, THREE),
    "itm-rec": Study("itm-rec", [*SCENARIOS, "ca-mcgrs"], RATED, tuple(range(5))),
    "itm-rec-others": Study("itm-rec", [SCENARIOS[-1], "ca-mcgrs"], RATED, tuple(range(100, 120))),
    "table-5": Study(
        "weeplaces",
        varied(
            "aggregator=attention",
            "aggregator=max",
            "aggregator=mean",
            "layers=1",
            "layers=3",
            "heads=2",
            "heads=8",
        ),
    ),
    "factors": Study(
        "weeplaces",
        varied("factors=2", "factors=16", "width=96:factors=4", "width=256"),
    ),
    "camra2011-paper": Study(
        "camra2011",
        [*COUNTING[:2], "daga"],
        options={"split": "group", "held_out": [0.1, 0.2], "copies": "none"},
    ),
}


def markdown(study: Study, rows: list[dict]) -> str:
    def cell(row: dict, metric: str) -> str:
        spread = row[f"{metric} sd"]
        return f"{row[metric]:.3f}" + (f" ± {spread:.3f}" if spread > 1e-9 else "")

    lines = [["model", *study.metrics], ["---", *["--:"] * len(study.metrics)]]
    for row in rows:
        name = f"`{row['model']}`"
        name = name.replace(f"{SHORT}:", "")
        lines.append([name, *(cell(row, metric) for metric in study.metrics)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tables", action="store_true", help="only rewrite the tables")
    args = parser.parse_args()
    for name in [] if args.tables else args.studies or STUDIES:
        study = STUDIES[name]
        table = compare(
            study.data, study.models, study.seeds, options=study.options, device=args.device
        )
        kept = ["model", *(m + end for m in study.metrics for end in ("", " sd"))]
        rows = table[kept].round(5).to_dict("records")
        results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        RESULTS.write_text(json.dumps({**results, name: rows}, indent=1) + "\n")
        print(
            name,
            markdown(study, rows),
            table[["model", "seconds"]].to_string(),
            sep="\n",
            flush=True,
        )
    for name, rows in json.loads(RESULTS.read_text()).items():
        fill("accuracy.md", name, markdown(STUDIES[name], rows))


if __name__ == "__main__":
    main()
