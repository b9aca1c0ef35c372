"""Small data and quick settings that many tests share."""

import numpy as np
import pandas as pd

from daga_fast.data import generate

NETWORK = {"width": 16, "factors": 2, "heads": 2, "pretrain_epochs": 2, "epochs": 2}
QUICK = {**NETWORK, "evidence_steps": 60}
RATED = {"criteria": ["food", "price", "noise"], "contexts": ["occasion"]}


def quick(name):
    if name.startswith("ca-mcgrs"):
        return {"epochs": 3}
    if name in ("popular", "votes", "usual", "recent", "ease"):
        return {}
    if name in ("groupim", "agree"):
        return {"width": 16, "epochs": 2}
    if name == "counts" or name.startswith("personal"):
        return {"evidence_steps": 60}
    return {"daga-plus": QUICK, "daga-paper": {**NETWORK, "finetune_epochs": 1}}.get(name, NETWORK)


def town(**sizes):
    return generate.interactions(
        **{"users": 240, "items": 240, "groups": 500, "history": 8, **sizes}
    )


def frame(header, *rows):
    return pd.DataFrame([row.split() for row in rows], columns=header.split())


def write(tables, folder, suffix=".csv"):
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        path = folder / f"{name}{suffix}"
        if suffix == ".parquet":
            table.to_parquet(path)
        else:
            table.to_csv(path, index=False, sep="\t" if suffix == ".tsv" else ",")
    return folder


def random_visits(copied, timed, groups=1500, items=200, seed=0):
    """Groups that go anywhere at random, so that no honest model beats chance."""
    rng = np.random.default_rng(seed)
    members = pd.DataFrame(
        {"group": np.repeat(np.arange(groups), 3), "user": rng.integers(1500, size=3 * groups)}
    )
    members = members.drop_duplicates()
    visits = pd.DataFrame(
        {"group": np.tile(np.arange(groups), 2), "item": rng.integers(items, size=2 * groups)}
    )
    own = pd.DataFrame({"user": np.arange(1500), "item": rng.integers(items, size=1500)})
    if timed:
        visits["time"], own["time"] = (rng.integers(10**6, size=len(t)) for t in (visits, own))
    if copied:
        own = pd.concat([own, visits.merge(members).drop(columns="group")])
    return {"members": members, "group_items": visits, "user_items": own}
