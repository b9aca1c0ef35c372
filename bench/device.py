"""The device that the benchmarks run on: a GPU if there is one."""

import torch

from daga_fast.runtime import native_bfloat16

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"
# Every contender runs in each of these, and its best counts. Emulated bfloat16 is never the best.
DTYPES = [*[torch.bfloat16] * native_bfloat16(DEVICE), torch.float32]


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def graphed(run):
    """`run` as one CUDA graph."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    with torch.cuda.graph(graph, stream=stream):
        run()

    def replay():
        graph.replay()

    replay.captured = run  # a graph holds addresses alone, and `run` holds their tensors
    return replay
