import json
import subprocess
import sys

import pandas as pd
import pytest

from daga_fast.cli import main
from daga_fast.data import generate

from .support import QUICK, town, write


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*words):
        """The JSON result of a command that succeeds."""
        assert main([*map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return command


def test_train_evaluate_recommend_update(run, tmp_path, capsys):
    tables = town()
    for name in ("members", "user_items"):
        tables[name]["user"] = tables[name]["user"].astype(str).replace("1", "Smith, J")
    write(tables, tmp_path / "data")
    (tmp_path / "c.toml").write_text(
        "".join(f"{name} = {value}\n" for name, value in QUICK.items())
    )
    trained = run(
        "train",
        "data",
        "--out",
        "m",
        "--config",
        "c.toml",
        "--set",
        "layers=1",
        "--model",
        "daga-plus",
    )
    assert {"ndcg@20", "recall@20", "hr@10"} <= set(trained["test"])
    assert run("evaluate", "m", "data") == trained

    top = run("recommend", "m", "--members", '"Smith, J",5', "-k", 3, "--explain")
    assert list(top["member_weights"]) == ["5", "Smith, J"]
    assert top == run("recommend", "m", "--member", "Smith, J", "--member", 5, "-k", 3, "--explain")
    assert run("recommend", "m", "--members", "Smith, J")["unknown_members"] == []
    assert (
        run("recommend", "m", "--groups", "data/members.csv", "--output", "o.csv")["groups"] == 500
    )
    assert len(pd.read_csv("o.csv")) == 5000

    assert run("update", "m", "--remove-user", 5)["change_in_rows"]["user_items"] < 0
    assert main(["recommend", "m", "--members", "5,9", "--explain"]) == 0
    shown = capsys.readouterr()
    assert "unknown members were left out: '5'" in shown.err
    assert "members_with_item" in shown.out


def test_ratings(run, tmp_path):
    write(generate.ratings(400), tmp_path / "data")
    options = "--criteria", "food,price", "--contexts", "occasion", "--set", "epochs=1"
    assert {"rmse", "mae", "rmse_without_criteria"} <= set(
        run("train", "data", "--out", "m", *options)["test"]
    )
    assert len(run("recommend", "m", "--group", 3, "--context", "occasion=lunch")["items"]) == 10
    assert len(run("predict", "m", "data/group_ratings.csv")["predictions"]) == 400


def test_compare_and_info(run, tmp_path):
    write(town(), tmp_path / "data")
    plots = [
        run("compare", "data", "--models", "popular,votes", "--seeds", "0,1")["plot"] for _ in "12"
    ]
    assert plots == ["compare.png", "compare1.png"]
    assert (tmp_path / plots[1]).read_bytes().startswith(b"\x89PNG")
    assert run("info")["kernels"]["group_pool"]["cpu"].startswith("C++")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train absent --out m", "neither a folder"),
        ("train data --out m --device cuda:9", "not available"),
        ("train data --out m --model best", "no model 'best'"),
        ("train data --out m --model ca-mcgrs", "learns from group_ratings"),
        ("train data --out m --config absent.toml", "absent.toml"),
        ("train data --out data", "holds other files"),
        ("recommend data --members 1", "holds no model"),
        ("recommend m --groups g.csv", "go together"),
    ],
)
@pytest.mark.usefixtures("run")
def test_errors_are_one_line_with_exit_2(tmp_path, capsys, words, message):
    write(town(), tmp_path / "data")
    assert main(words.split()) == 2
    shown = capsys.readouterr()
    assert not shown.out
    assert shown.err.count("\n") == 1
    assert message in shown.err


def test_help_imports_nothing_heavy():
    code = "import sys, daga_fast.cli as c; c.parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"torch", "numpy", "pandas"} & set(loaded.stdout.split())


def test_demo(run):
    result = run("demo")
    assert len(result["items"]) == 5
    assert result["test"]["ndcg@20"] > result["details"]["test"]["baselines"]["votes"]["ndcg@20"]
