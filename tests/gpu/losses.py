"""Sets the first losses of each of `daga`'s phases on the stand-in GPU beside the CPU's.

python -m tests.gpu.losses DATA [float32 | bfloat16]
"""

import sys
from contextlib import suppress
from unittest import mock

import pandas as pd

from daga_fast import Recommender
from daga_fast.data import load
from daga_fast.training.step import Step

from .standin import stand_in_gpu

PHASES = "pre-training", "fine-tuning", "primary"
STEPS = "eager", "eager", "replayed"
BATCH_SIZE = 32  # the interpreter's time follows the rows


class _Done(Exception):
    """Ends the training before its validation, which takes the interpreter long."""


def first_losses(data, device, precision):
    losses, run_step = [], Step.__call__

    def recorded(step, batch):
        losses.append((loss := run_step(step, batch)).item())
        if len(losses) == len(PHASES) * len(STEPS):
            raise _Done
        return loss

    epochs = dict.fromkeys(["pretrain_epochs", "finetune_epochs", "epochs"], 1)
    steps = {"max_steps": len(STEPS), "batch_size": BATCH_SIZE, "sampled_items": 0}
    model = Recommender("daga", device=device, precision=precision, **steps, **epochs)
    with mock.patch.object(Step, "__call__", recorded), suppress(_Done):
        model.fit(data)
    return losses


def main(source, precision="bfloat16"):
    data = load(source)
    table = pd.DataFrame(index=pd.MultiIndex.from_product([PHASES, STEPS]))
    table["CPU, float32"] = first_losses(data, "cpu", "float32")
    with stand_in_gpu():
        table[f"stand-in, {precision}"] = first_losses(data, "cuda", precision)
    print(table.to_string(float_format="{:.5f}".format))


if __name__ == "__main__":
    main(*sys.argv[1:])
