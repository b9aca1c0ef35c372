"""The options that say where data is and how to read it. Imports nothing heavy."""

import argparse

DATA = "a folder, or a known name such as weeplaces or gowalla-nyc (docs/data.md)"


def pair(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.strip(), value.strip()


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def many(command: argparse.ArgumentParser, flag: str, metavar: str, about: str) -> None:
    """An option that may be repeated."""
    kind = pair if "=" in metavar else str
    command.add_argument(flag, action="append", default=[], type=kind, metavar=metavar, help=about)


def add_reading(command: argparse.ArgumentParser) -> None:
    many(command, "--column", "OURS=YOURS", "your name for a column, as user=guest_id")
    command.add_argument("--contexts", type=names, metavar="C,D", help="columns, as the occasion")
    command.add_argument("--time-format", help="as %%d/%%m/%%Y, where the order is unclear")
    command.add_argument("--encoding", help="of text files, as cp1252 or utf-16 (UTF-8)")


def add_tables(command: argparse.ArgumentParser) -> None:
    many(command, "--table", "NAME=FILE", "a file of any name as a table, as user_items=log.csv")
