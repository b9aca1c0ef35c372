"""`daga-fast predict`"""

from argparse import Namespace

import pyarrow as pa

from ..recommender import Recommender
from ..storage import tables
from . import text
from .shared import Result, output_path


def run(args: Namespace) -> Result:
    frame = Recommender.load(args.folder, args.device).predict(args.rows)
    unused = frame.attrs.get("unused_columns")
    notes = [text.note(f"these columns were not used: {', '.join(unused)}")] if unused else []
    if not args.output:
        shown = "\n".join([text.table(frame, index=False), *notes])
        return {"predictions": frame.to_dict("records"), **frame.attrs}, shown
    tables.write(
        [pa.Table.from_pandas(frame, preserve_index=False)], output_path(args.output, args.rows)
    )
    result = {"rows": len(frame), "output": args.output}
    return {**result, **frame.attrs}, "\n".join([text.mapping(result), *notes])
