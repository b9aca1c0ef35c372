import pytest
import torch

from daga_fast import Recommender
from daga_fast.data import generate
from daga_fast.models import MODELS, Rater

from .support import quick, town


@pytest.mark.parametrize("name", MODELS)
def test_torchs_default_dtype_changes_nothing(name, tmp_path):
    rates = issubclass(MODELS[name].kind, Rater)
    tables = generate.ratings(300) if rates else town(users=60, items=60, groups=60)

    def answers(out):
        Recommender(name, **quick(name)).fit(tables).save(tmp_path / out)
        model = Recommender.load(tmp_path / out)
        asked = {}, {"strategy": "fair"}, {"explain": True}
        scores = [model.recommend([3, 7], **request)["score"].tolist() for request in asked]
        return scores, model.evaluate()["test"]

    wanted = answers("float32")
    try:
        for dtype in (torch.float64, torch.bfloat16):
            torch.set_default_dtype(dtype)
            assert answers(str(dtype)) == wanted
            assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)
