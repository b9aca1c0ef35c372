"""The commands and their options. Imports nothing heavy."""

import argparse
import re
from typing import NoReturn

from .. import __version__
from .reading import DATA, add_reading, add_tables, many, names


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"daga-fast: error: {message} (see {self.prog} --help)\n")


def numbers(text: str) -> list[int]:
    return [int(number) for number in names(text)]


def models(text: str) -> list[str]:
    """A comma between brackets belongs to a list of values."""
    return [entry.strip() for entry in re.split(r",(?![^\[]*\])", text) if entry.strip()]


def _training(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", metavar="DATA", nargs="?", help=DATA)
    add_tables(command)
    command.add_argument("--config", metavar="FILE.toml", help="model settings and data options")
    many(command, "--set", "NAME=VALUE", "one model setting or data option")
    command.add_argument("--criteria", type=names, metavar="A,B", help="columns of the ratings")
    command.add_argument(
        "--new-items-only", action="store_true", help="items that no member has had"
    )
    add_reading(command)


def _recommending(command: argparse.ArgumentParser) -> None:
    who = command.add_mutually_exclusive_group()
    who.add_argument(
        "--members", metavar="A,B,C", help="user ids; quote one with a comma: '\"a,b\",c'"
    )
    who.add_argument("--group", metavar="ID", help="a known group")
    who.add_argument("--groups", metavar="FILE", help="many groups; needs --output")
    many(command, "--member", "ID", "one more user id, taken as it is")
    many(command, "--newcomer", "ITEM,ITEM", "one more member, known only by these items")
    command.add_argument(
        "--output", metavar="FILE", help="a .csv, .tsv or .parquet file for --groups"
    )
    command.add_argument("-k", type=int, default=10, help="how many items (10)")
    many(command, "--context", "NAME=VALUE", "as occasion=lunch")
    command.add_argument(
        "--time", metavar="T", help="when they go; by default as of the newest event"
    )
    command.add_argument("--near", metavar="LAT,LON", help="where they are")
    command.add_argument("--strategy", help="group, average, least-misery, most-pleasure or fair")
    many(command, "--weight", "USER=W", "how much this member counts (1)")
    command.add_argument("--allow", metavar="ITEM,ITEM", help="these items alone")
    command.add_argument("--exclude", metavar="ITEM,ITEM", default="", help="never these items")
    many(command, "--where", "CONDITION", "on the items table, as city=Paris or 'capacity>=6'")
    command.add_argument(
        "--new-items-only", action="store_true", default=None, help="items that no member has had"
    )
    command.add_argument("--explain", action="store_true", help="members' weights and the evidence")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="daga-fast", description="What should these people do together?")
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(
        name: str, about: str, model: bool = False, device: bool = True
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=about, description=about)
        if model:
            command.add_argument("folder", metavar="MODEL_DIR")
        if device:
            command.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
        command.add_argument("--json", action="store_true", help="print one JSON object")
        return command

    add("demo", "train, evaluate and recommend on generated data")

    prepare = add("prepare", "form groups from one raw log", device=False)
    prepare.add_argument("log", metavar="LOG", help="user, item, and a time or a booking column")
    prepare.add_argument("--out", required=True, metavar="DIR", help="a new data folder")
    prepare.add_argument("--window", help="group by item within this time, as 30min")
    prepare.add_argument("--friends", metavar="FILE", help="user, friend: group friends alone")
    many(prepare, "--where", "CONDITION", "keep the rows that meet it, as status!=cancelled")
    prepare.add_argument("--guest-separator", metavar="TEXT", help="splits a cell of several users")
    many(prepare, "--ignore-user", "ID", "a placeholder, as guest")
    add_reading(prepare)

    train = add("train", "train a model and print its metrics")
    _training(train)
    train.add_argument("--out", required=True, metavar="DIR", help="a new model folder")
    train.add_argument("--model", help="daga-plus or ca-mcgrs by default; `info` lists all")
    train.add_argument("--seed", type=int, help="for the weights and any random split (0)")
    train.add_argument(
        "--from", dest="start_from", metavar="MODEL_DIR", help="start from this model's weights"
    )
    train.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    train.add_argument("--overwrite", action="store_true", help="replace the model in DIR")

    evaluate = add("evaluate", "print a model's metrics on held-out events", model=True)
    evaluate.add_argument("data", metavar="DATA", nargs="?", help="by default the model's own")
    add_tables(evaluate)
    evaluate.add_argument(
        "-k", type=numbers, default=[10, 20, 50], metavar="K,K", help="(10,20,50)"
    )

    evaluate.add_argument("--per-group", metavar="FILE", help="each test case's metrics, as .csv")
    evaluate.add_argument("--run", metavar="FILE", help="the test's rankings, as a TREC run")
    evaluate.add_argument("--qrels", metavar="FILE", help="the test's answers, as TREC qrels")

    _recommending(add("recommend", "the best items for a group, or for many", model=True))

    predict = add("predict", "a rating model's ratings for given rows", model=True)
    predict.add_argument("rows", metavar="FILE", help="group or members, item, contexts, criteria")
    predict.add_argument("--output", metavar="FILE", help="a .csv, .tsv or .parquet file")

    update = add("update", "add events or remove users, with no training", model=True, device=False)
    update.add_argument("--add", metavar="DATA", help="a folder of new events")
    add_tables(update)
    many(update, "--remove-user", "ID", "delete this user's records")
    many(update, "--readmit-user", "ID", "let a removed user be added again")

    compare = add("compare", "several models and seeds, as one table and plot")
    _training(compare)
    compare.add_argument("--models", type=models, metavar="A,B", help="as votes,daga:layers=[1,2]")
    compare.add_argument("--seeds", type=numbers, default=[0, 1, 2], metavar="N,N", help="(0,1,2)")
    compare.add_argument("--plot", metavar="FILE.png", help="by default a new compare*.png")

    add("check", "each op against its reference, and a short training, on this machine")

    serve = add("serve", "answer over HTTP (docs/serving.md)", model=True)
    serve.add_argument("--host", default="127.0.0.1", help="(127.0.0.1)")
    serve.add_argument("--port", type=int, default=8000, help="(8000)")

    add("info", "versions, and the kernel that each op uses on each device", device=False)
    return top
