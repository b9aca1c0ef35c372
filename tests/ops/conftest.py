import pytest
import torch


@pytest.fixture(params=["float32", "half"])
def dtype(request, target):
    return torch.float32 if request.param == "float32" else target.half
