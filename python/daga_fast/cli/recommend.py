"""`daga-fast recommend`"""

from argparse import Namespace

from ..data.ids import split_ids
from ..errors import InputError
from ..recommender import Recommender
from ..serving.answers import json_items
from ..settings import literal
from . import text
from .shared import Result, output_path


def run(args: Namespace) -> Result:
    if bool(args.groups) != bool(args.output):
        raise InputError("--groups and --output go together")
    if args.groups and (args.member or args.newcomer or args.explain):
        raise InputError("--member, --newcomer and --explain are for one group, not for --groups")
    if len(dict(args.weight)) < len(args.weight):
        raise InputError("--weight names one member twice")
    model = Recommender.load(args.folder, args.device)

    def ids(value: str, known: dict[str, int]) -> list[str]:
        """A value that is one known id as it stands is not split at its commas."""
        # Not `in known`, which would also find 1234 under "1,234".
        parts, whole = split_ids(value), value.strip() in known.keys()  # noqa: SIM118
        return [value] if whole and not all(p in known for p in parts) else parts

    users, items = model.data.users.lookup, model.data.items.lookup
    options = {
        "context": dict(args.context),
        "time": args.time,
        "near": args.near,
        "strategy": args.strategy,
        "weights": {user: literal(weight) for user, weight in args.weight} or None,
        "allow": None if args.allow is None else ids(args.allow, items),
        "exclude": ids(args.exclude, items),
        "where": args.where,
        "new_items_only": args.new_items_only,
    }
    if args.groups:
        counts = model.recommend_many(
            args.groups, args.k, output=output_path(args.output, args.groups), **options
        )
        return {**counts, "output": args.output}, text.mapping(counts)
    frame = model.recommend(
        ids(args.members or "", users) + args.member,
        args.k,
        group=args.group,
        newcomers=[ids(value, items) for value in args.newcomer],
        explain=args.explain,
        **options,
    )
    return json_items(frame), text.recommendations(frame)
