"""The bad values that a kernel can meet in its tensors."""

from enum import IntEnum
from typing import NoReturn

from ..errors import InputError


class Fault(IntEnum):
    """The codes are those of csrc/shared/call.h and kernels/lists.py, where 0 is no fault."""

    BAD_OFFSETS = 1
    BAD_ROW = 2
    BAD_ITEM = 3
    NAN_SCORE = 4

    def error(self) -> InputError:
        return InputError(_MESSAGES[self])


_MESSAGES = {
    Fault.BAD_OFFSETS: "offsets must start at 0, never decrease and stay within the rows",
    Fault.BAD_ROW: "a row selects a list that does not exist",
    Fault.BAD_ITEM: "an item id is outside the catalogue",
    Fault.NAN_SCORE: "a score is NaN",
}


def raise_nan_score() -> NoReturn:
    raise Fault.NAN_SCORE.error()
