"""`table_step` on a CPU: csrc/cpu/table_step.h and adam.h."""

from ..ops.catalog_loss.cpu import SoftmaxGradient
from ..runtime import CpuBackend, empty
from .state import CatalogUpdate, HistoryUpdate, Update


def table_step(
    backend: CpuBackend,
    catalogs: list[CatalogUpdate[SoftmaxGradient]],
    histories: list[HistoryUpdate],
    others: list[Update],
) -> None:
    histories, others = list(histories), list(others)
    for state, bias, factors in catalogs:
        table = state.values
        paired = bool(histories) and histories[-1].state.values.shape == table.shape
        dbias = empty(table, (len(table),))
        backend.launch(
            "catalog_step",
            state=state,
            factors=factors,
            history=histories.pop() if paired else None,
            scratch=empty(table, table.shape),  # untouched for up to 512 rows
            dbias=dbias,
        )
        if bias is not None:
            others.append(Update(bias, dbias))
    for history in histories:
        backend.launch("history_step", history=history)
    backend.launch("adam", updates=others)
