"""`daga-fast predict`"""

from argparse import Namespace

import pyarrow as pa

from ..recommender import Recommender
from ..storage import tables
from . import text
from .shared import Result, output_path


def run(args: Namespace) -> Result:
    frame = Recommender.load(args.folder, args.device).predict(args.rows)
    if not args.output:
        return {"predictions": frame.to_dict("records")}, text.table(frame, index=False)
    tables.write(
        [pa.Table.from_pandas(frame, preserve_index=False)], output_path(args.output, args.rows)
    )
    result = {"rows": len(frame), "output": args.output}
    return result, text.mapping(result)
