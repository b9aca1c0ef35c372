"""Training that starts from an earlier model."""

import pandas as pd
import pytest

from daga_fast import InputError, Recommender
from daga_fast.cli import main
from daga_fast.data import generate
from daga_fast.data.protocol import TEST, TRAIN
from daga_fast.training import trainer

from .support import NETWORK, RATED, frame, quick, town, write


def with_first_ids(tables, events):
    """With a user, a group and an item that sort first, and so move every other id's number."""
    row = tables[events].iloc[:1].assign(group="!group", item="!item")
    more = {"members": frame("group user", "!group !user"), events: row}
    return {
        name: pd.concat([table, more.get(name)]).astype(
            {column: str for column in ("user", "group", "item") if column in table}
        )
        for name, table in tables.items()
    }


def events_of(model, split):
    data = model.data
    rows = data.group_items[data.group_items["split"] == split]
    return set(zip(data.groups.names[rows["owner"]], data.items.names[rows["item"]], strict=True))


@pytest.mark.parametrize("name", ["daga", "daga-plus", "groupim", "agree", "average"])
def test_weights_follow_their_ids(name, tmp_path):
    earlier = Recommender(name, **quick(name)).fit(town(), out=tmp_path)
    warm = Recommender(learning_rate=0.0).fit(
        with_first_ids(town(), "group_items"), start_from=tmp_path
    )
    before, after = earlier.vectors("items"), warm.vectors("items")
    assert (warm.name, after.index[0]) == (name, "!item")
    pd.testing.assert_frame_equal(after.loc[before.index], before)


def test_the_rating_network_follows_its_ids(tmp_path):
    tables = generate.ratings(rows=500)
    earlier = Recommender("ca-mcgrs-paper", epochs=5).fit(tables, out=tmp_path, **RATED)
    warm = Recommender(epochs=0).fit(
        with_first_ids(tables, "group_ratings"), start_from=tmp_path, **RATED
    )
    rows = tables["group_ratings"].drop(columns="rating")
    before, after = (model.predict(rows)["prediction"] for model in (earlier, warm))
    assert before.corr(after) > 0.995
    with pytest.raises(InputError, match="trained with the criteria"):
        Recommender().fit(tables, start_from=tmp_path, criteria=["food"], contexts=["occasion"])


@pytest.mark.parametrize("case", ["counts", "timed", "ratings", "individuals", "rated alone"])
def test_a_short_run_keeps_the_accuracy(case, tmp_path):
    steps = {"evidence_steps": 100}
    name, settings, tables, options = {
        "counts": ("daga-plus", {**steps, "epochs": 0, "pretrain_epochs": 0}, town(), {}),
        "timed": ("counts", {"evidence_steps": 40}, generate.timed_log(60, 60, 1000), {}),
        "ratings": (None, {"epochs": 3}, generate.ratings(), RATED),
        "individuals": (None, steps, {"user_items": town()["user_items"]}, {}),
        "rated alone": (None, steps, {"user_ratings": generate.ratings()["user_ratings"]}, {}),
    }[case]
    cold = Recommender(name, **settings).fit(tables, out=tmp_path, **options)
    warm = Recommender().fit(tables, start_from=tmp_path, **options)
    assert len(warm.history) <= len(cold.history) / 2
    assert warm.model.settings == cold.model.settings
    metric = "rmse" if "rmse" in cold.report["test"] else "ndcg@20"
    assert warm.report["test"][metric] == pytest.approx(cold.report["test"][metric], abs=0.03)


def test_given_settings_are_obeyed_and_others_refused(tmp_path):
    Recommender("daga", **NETWORK).fit(town(), out=tmp_path)
    warm = Recommender(epochs=3, patience=0).fit(town(), start_from=tmp_path)
    assert [epoch["phase"] for epoch in warm.history].count("primary") == 3
    with pytest.raises(InputError, match=r"cannot start from that daga.*width = 16"):
        Recommender(width=32).fit(town(), start_from=tmp_path)
    with pytest.raises(InputError, match="agree cannot start from a model of another kind, daga"):
        Recommender("agree").fit(town(), start_from=tmp_path)


@pytest.mark.parametrize("renamed", [False, True])
def test_no_trained_event_is_tested(renamed, tmp_path):
    tables = town()
    tables["group_items"] = tables["group_items"].drop_duplicates()
    earlier = Recommender("daga", **NETWORK).fit(tables, out=tmp_path)
    trained = events_of(earlier, TRAIN)
    if renamed:
        for name in ("members", "group_items"):
            tables[name] = tables[name].assign(group=tables[name]["group"] + 1)
        trained = {(str(int(group) + 1), item) for group, item in trained}
    assert events_of(Recommender("votes", seed=1).fit(tables), TEST) & trained
    warm = Recommender(seed=1).fit(tables, start_from=tmp_path)
    assert events_of(warm, TEST)
    assert not events_of(warm, TEST) & trained


@pytest.mark.parametrize("table", ["group_items", "group_ratings"])
def test_a_random_split_keeps_its_test_as_the_data_grows(table, tmp_path):
    tables, options = (town(), {}) if table == "group_items" else (generate.ratings(600), RATED)
    settings = {"model": "daga", **NETWORK} if table == "group_items" else {"epochs": 1}
    older = {**tables, table: tables[table].iloc[30:]}
    earlier = Recommender(**settings).fit(older, out=tmp_path, **options)
    warm = Recommender().fit(tables, start_from=tmp_path, **options)
    before, after = (set(model.per_group()["group"]) for model in (earlier, warm))
    assert len(before & after) > 0.95 * len(before)


def test_the_nightly_retrain_keeps_removed_users_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(town(), tmp_path / "data")
    Recommender("counts", evidence_steps=20).fit("data").remove_users(["5"]).save("m")
    for out in ("elsewhere", "m", "m"):
        assert main(["train", "data", "--from", "m", "--out", out, "--overwrite"]) == 0
        model = Recommender.load(out)
        assert "5" not in model.data.users.lookup
        assert len(model.history) == 2


@pytest.mark.parametrize("earlier_epochs", [0, 2])
def test_a_warm_run_resumes(earlier_epochs, tmp_path, monkeypatch):
    schedule = {"epochs": earlier_epochs, "pretrain_epochs": earlier_epochs}
    Recommender(**{**NETWORK, **schedule}, evidence_steps=20).fit(town(), out=tmp_path / "old")

    def run(**arguments):
        return Recommender(epochs=3, patience=0).fit(
            town(), start_from=tmp_path / "old", **arguments
        )

    def interrupted(self, phase, step, epoch=trainer.Trainer._epoch):
        if phase.name == "primary" and self.progress.epoch == 1:
            raise KeyboardInterrupt
        return epoch(self, phase, step)

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
        patch.setattr(trainer.Trainer, "_epoch", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(out=tmp_path / "new")
    resumed = run(out=tmp_path / "new", resume=True)
    pd.testing.assert_frame_equal(resumed.vectors("items"), run().vectors("items"))
