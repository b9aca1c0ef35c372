"""The study of docs/paper.md: what each choice that the DAGA paper leaves open is worth.

    python -m bench.paper [starts] [epsilon] [long] [preset] [--data weeplaces] [--weights DIR]

Without names it runs all but `preset`, which is `daga-paper` on its full schedule. Each line gives
validation NDCG@20, and only `long` and `preset` look at the test. Runs that share their first
phases share the weights, which `--weights` keeps for the next call.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch

from daga_fast.data import Index, load
from daga_fast.data.protocol import TEST, VALIDATION
from daga_fast.evaluation.metrics import means, per_case
from daga_fast.evaluation.ranking import HeldOut
from daga_fast.models import Model, build
from daga_fast.models.phases import Job
from daga_fast.training.trainer import Trainer

PHASES = ("pretrain_epochs", "finetune_epochs", "epochs")
PLAIN_START = {"initial_layers": "glorot", "initial_tables": "glorot", "initial_bias": "zero"}


def schedule(*epochs: int) -> dict[str, int]:
    return dict(zip(PHASES, epochs, strict=True))


# Each run's changes to the preset.
STUDIES = {
    "starts": [schedule(5, 0, 1) | dict(list(PLAIN_START.items())[chosen:]) for chosen in range(4)],
    "epsilon": [schedule(30, 5, 3) | {"primary_epsilon": e} for e in (1e-8, 1e-4, 1e-3)],
    "long": [schedule(30, 5, 12)],
    "preset": [{}],
}
TESTED = ("long", "preset")


class Study:
    def __init__(self, source: str, weights: Path, device: str) -> None:
        self.data, self.device = load(source), device
        self.weights = weights / Path(source).name
        self.weights.mkdir(parents=True, exist_ok=True)
        index = Index(self.data.known_before(VALIDATION))
        self.job = Job(index, HeldOut(self.data, VALIDATION, index).values)

    def _train(self, changes: dict, weights: Path | None = None) -> tuple[Model, list[dict]]:
        torch.manual_seed(0)
        model = build("daga-paper", self.data, changes).to(self.device)
        if weights:
            model.load_state_dict(torch.load(weights))
        return model, Trainer(model, seed=0, show=False).run(model.phases(self.job))

    def run(self, changes: dict) -> tuple[Model, list[float]]:
        """The model, and its validation score after each primary epoch."""
        early = {n: v for n, v in changes.items() if n not in ("epochs", "primary_epsilon")}
        weights = self.weights / f"from{''.join(f',{n}={v}' for n, v in early.items())}.pt"
        if not weights.exists():
            model, _ = self._train(early | {"epochs": 0})
            torch.save(model.state_dict(), weights)
        model, history = self._train(changes | dict.fromkeys(PHASES[:2], 0), weights)
        return model, [round(epoch["validation"], 4) for epoch in history]

    def test(self, model: Model) -> dict[str, float]:
        held_out = HeldOut(self.data, TEST, Index(self.data.known_before(TEST)))
        found = means(per_case(held_out.ranks(model, 50), (20, 50)))
        return {metric: round(value, 4) for metric, value in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--data", default="weeplaces")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        study = Study(args.data, args.weights or Path(scratch), args.device)
        for name in args.studies or [name for name in STUDIES if name != "preset"]:
            for changes in STUDIES[name]:
                started = time.process_time()
                model, scores = study.run(changes)
                test = f"test {study.test(model)}" if name in TESTED else ""
                spent = f"{time.process_time() - started:.0f} CPU s"
                print(name, changes, f"validation {scores}", test, spent, flush=True)


if __name__ == "__main__":
    main()
