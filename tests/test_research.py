"""A user's own model, exports, comparisons and vectors."""

import json
import re
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
import torch

import daga_fast
from daga_fast import InputError, Recommender, compare
from daga_fast.cli import main
from daga_fast.data import Lists, generate, load
from daga_fast.data.protocol import TEST

from .conftest import ROOT
from .support import NETWORK, RATED, frame, quick, town, write

EXAMPLE = re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs/research.md").read_text())[1]
exec(EXAMPLE, documented := {})
Tastes = documented["Tastes"]


class Untied(daga_fast.Ranker):
    """Depends on what is known, so that a replay's order of events matters."""

    def forward(self, index, groups):
        votes = index.votes(groups).matrix(index.items).toarray()
        return torch.from_numpy(votes + np.random.default_rng(0).permutation(index.items) / 1024)


class ItemMeans(daga_fast.Rater):
    id_tables = {"means": "items"}  # noqa: RUF012

    def __init__(self, data, settings):
        super().__init__(data, settings)
        self.register_buffer("means", torch.zeros(len(data.items)))

    def phases(self, job):
        means = job.index.data.group_ratings.groupby("item")["rating"].mean()
        means = means.reindex(range(job.index.items), fill_value=3).to_numpy()
        yield daga_fast.Fit("means", lambda: self.means.copy_(torch.tensor(means)))

    def predict(self, index, rows):
        return self.means.numpy()[rows.item]


def test_the_documented_model_learns_and_comes_back_with_its_class(tmp_path):
    assert len(EXAMPLE.splitlines()) <= 30
    model = Recommender(Tastes, width=8).fit(town(), out=tmp_path)
    popular = model.report["details"]["test"]["baselines"]["popular"]
    assert model.name == "Tastes"
    assert model.report["test"]["ndcg@20"] > 1.5 * popular["ndcg@20"]
    model.add({"user_items": frame("user item", "ann opera")}).remove_users(["5"])
    assert not model.model.users[model.data.users.names == ""].any()
    model.save(tmp_path, overwrite=True)

    loaded = Recommender.load(tmp_path, model=Tastes)
    assert loaded.recommend(["ann", "7"]).equals(model.recommend(["ann", "7"]))
    assert loaded.vectors("items", ["opera"]).shape == (1, 8)
    with pytest.raises(InputError, match=r"'Tastes'.*pass it.*model="):
        Recommender.load(tmp_path)
    with pytest.raises(InputError, match="holds the model 'Tastes', not 'Untied'"):
        Recommender.load(tmp_path, model=Untied)
    with pytest.raises(InputError, match="cannot serve newcomers"):
        loaded.recommend(["7"], newcomers=[["3"]])


def test_a_rater_of_ones_own():
    model = Recommender(ItemMeans).fit(generate.ratings(), **RATED)
    baseline = model.report["details"]["test"]["baselines"]["item-mean"]["rmse"]
    assert model.report["test"]["rmse"] == pytest.approx(baseline, abs=0.02)
    best = model.recommend(group=3, k=5)
    assert best["score"].tolist() == model.vectors("items", best["item"])[0].tolist()
    errors = model.per_group()["error"]
    assert np.sqrt((errors**2).mean()) == pytest.approx(model.report["test"]["rmse"])
    with pytest.raises(InputError, match="TREC files need"):
        model.evaluate(run="never.run")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (dict, "derives from daga_fast.Ranker"),
        (type("Empty", (daga_fast.Ranker,), {}), "must define forward"),
        (type("Empty", (daga_fast.Rater,), {}), "must define predict"),
        (type("votes", (Untied,), {}), "name of a built-in"),
        (type("Loose", (Untied,), {"Settings": dict}), "must be a dataclass"),
        (type("Flat", (Untied,), {"forward": lambda *_: torch.ones(3)}), r"shape \[3\]"),
    ],
)
def test_a_faulty_class_is_named(kind, message):
    with pytest.raises(InputError, match=message):
        Recommender(kind).fit(town())


def spaced(tables):
    def renamed(table):
        names = [name for name in ("group", "item") if name in table]
        return table.assign(**{name: "é %\t" + table[name].astype(str) for name in names})

    return load({name: renamed(table) for name, table in tables.items()})


def sampled():
    data = spaced(town())
    answers = data.group_items["item"][data.group_items["split"] == TEST].to_numpy()
    steps = np.random.default_rng(0).integers(1, len(data.items), (len(answers), 30))
    return data.with_protocol(negatives=Lists.of((answers[:, None] + steps) % len(data.items)))


@pytest.mark.parametrize("only_new", [False, True])
@pytest.mark.parametrize("protocol", ["full ranking", "sampled", "replay"])
def test_pytrec_eval_gives_our_figures(protocol, only_new, tmp_path):
    data = {
        "full ranking": lambda: spaced(town()),
        "sampled": sampled,
        "replay": lambda: spaced(generate.timed_log(users=80, items=80, outings=1500)),
    }[protocol]()
    model = Recommender(Untied, new_items_only=only_new).fit(data)
    files = {name: tmp_path / f"{name}.csv" for name in ("per_group", "run", "qrels")}
    report, ours = model.evaluate(ks=[2, 20], **files), pd.read_csv(files["per_group"])
    assert report["details"]["test"]["protocol"] == protocol
    qrels = pytrec_eval.parse_qrel(files["qrels"].read_text().splitlines())
    run = pytrec_eval.parse_run(files["run"].read_text().splitlines())
    judge = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.2,20", "recall.2,20", "success.2,20"})
    theirs = pd.DataFrame(judge.evaluate(run)).T.loc[ours["query"]].reset_index(drop=True)
    assert [unquote(query.split(":")[0]) for query in ours["query"]] == ours["group"].tolist()
    assert 0 < report["test"]["ndcg@20"] < 1
    for k in (2, 20):
        recall = theirs[f"recall_{k}"] * ours["relevant"] / ours["relevant"].clip(upper=k)
        wanted = {"ndcg": theirs[f"ndcg_cut_{k}"], "hr": theirs[f"success_{k}"], "recall": recall}
        for name, values in wanted.items():
            np.testing.assert_allclose(ours[f"{name}@{k}"], values, atol=1e-9)
            assert report["test"][f"{name}@{k}"] == pytest.approx(values.mean())


def test_compare_pairs_the_cases_and_chooses_on_validation():
    models = ["popular", (Tastes, {"epochs": [0, 30]}), Untied]
    table = compare(town(), models, [0, 1], settings={"width": 8}).set_index("model")
    assert table.index.tolist() == ["popular", "Tastes:epochs=0", "Tastes:epochs=30", "Untied"]
    assert table["chosen"].tolist() == [True, False, True, True]
    assert table.index[table["winner"]].tolist() == [table["validation ndcg@20"].idxmax()]
    low, middle, high = (table[f"ndcg@20 difference{end}"] for end in (" low", "", " high"))
    np.testing.assert_allclose(middle, table["ndcg@20"] - table["ndcg@20"]["popular"], atol=1e-9)
    assert low["popular"] == high["popular"] == 0 < low["Untied"] < middle["Untied"]


def test_compare_on_ratings():
    table = compare(generate.ratings(), [ItemMeans, "ca-mcgrs:epochs=0"], [0], options=RATED)
    assert table["winner"].tolist() == [False, True]
    assert table["rmse difference"][1] == pytest.approx(table["rmse"].diff()[1])
    assert table["rmse difference high"][1] < 0


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(town(), tmp_path / "data")
    models = "votes,counts:evidence_steps=[0,20]"
    assert main(["compare", "data", "--models", models, "--seeds", "0"]) == 0
    assert re.search(r"counts:evidence_steps=20 .* to .*(chosen|winner)", capsys.readouterr().out)
    Recommender("votes").fit("data", out="m")
    exports = ["--per-group", "g.parquet", "--run", "r", "--qrels", "q"]
    assert main(["evaluate", "m", "--json", *exports]) == 0
    reported, cases = json.loads(capsys.readouterr().out), pd.read_parquet("g.parquet")
    assert cases["hr@10"].mean() == pytest.approx(reported["test"]["hr@10"])
    assert len((tmp_path / "q").read_text().splitlines()) == cases["relevant"].sum()
    assert len((tmp_path / "r").read_text().splitlines()) == 50 * len(cases)


@pytest.mark.parametrize("name", ["daga", "groupim"])
def test_vectors_give_the_scores(name):
    model = Recommender(name, **quick(name)).fit(town())
    items, groups = model.vectors("items"), model.vectors("groups", [7, 3])
    first, second = (model.score(group=g, items=items.index)["score"] for g in (7, 3))
    np.testing.assert_allclose(items @ groups.diff().iloc[1], second - first, atol=1e-4)
    assert "5" not in model.remove_users(["5"]).vectors("users").index
    with pytest.raises(InputError, match=r"unknown users.*5"):
        model.vectors("users", ["5"])


def test_which_models_have_vectors():
    for name, kind in (("daga-plus", "groups"), ("agree", "groups"), ("average", "users")):
        found = Recommender(name, **quick(name)).fit(town()).vectors(kind, ["1", "2"])
        assert found.shape == (2, NETWORK["width"])
    with pytest.raises(InputError, match="counts has no vectors for items; daga"):
        Recommender("counts", evidence_steps=0).fit(town()).vectors("items")
