"""DAGA's schedule after a warm start."""

from ..phases import SMALL_EFFORT, Descent, Job, continued
from .model import DagaModel

_PRIMARY_EFFORT = 2.5  # times the run's, from what the earlier phases save


def warm_schedule(model: DagaModel, job: Job, effort: float) -> list[Descent]:
    """The primary phase trains on users too, and the earlier ones would move the encoder from under
    the groups' predictor. So they run only where much is new, or the caller asks for them."""
    *earlier, primary = model.phases(job)
    return [
        *(continued(phase, job, effort if effort > SMALL_EFFORT else 0) for phase in earlier),
        continued(primary, job, min(_PRIMARY_EFFORT * effort, 1)),
    ]
