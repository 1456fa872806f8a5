"""The layer as llama.cpp builds it from ggml_mul_mat_id, with gate and up in one product."""

import ctypes
import weakref
from functools import cache, partial, reduce
from pathlib import Path

import torch

from comparison import ggml
from comparison.cases import Batch
from comparison.contest import Call, Side
from comparison.huge_pages import advise_huge_pages
from comparison.weights import Matrices


def shares_threads_with_torch() -> bool:
    torch_cpu = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
    entries = (getattr(lib, "GOMP_parallel", None) for lib in (ggml.library(), torch_cpu))
    return len({ctypes.cast(entry, ctypes.c_void_p).value for entry in entries}) == 1


@cache
def backend() -> int:
    """The CPU back end, with threads that outlive a call."""
    lib = ggml.library()
    made = lib.ggml_backend_cpu_init()
    parameters = ctypes.create_string_buffer(4096)  # More than ggml_threadpool_params takes.
    lib.ggml_threadpool_params_init(parameters, torch.get_num_threads())
    lib.ggml_backend_cpu_set_n_threads(made, torch.get_num_threads())
    lib.ggml_backend_cpu_set_threadpool(made, lib.ggml_threadpool_new(parameters))
    return made


class Tensors:
    """A ggml context, which holds tensors' descriptions and none of their data."""

    def __init__(self) -> None:
        self.lib = ggml.library()
        self.context = self.lib.ggml_init(ggml.InitParams(1 << 20, None, True))
        weakref.finalize(self, self.lib.ggml_free, self.context)

    def new(self, kind: str, *shape: int) -> int:
        return self.lib.ggml_new_tensor_3d(self.context, ggml.TYPES[kind], *reversed(shape))


class Weight(Tensors):
    """Matrices where they lie, or in a buffer of the given type."""

    def __init__(self, matrices: Matrices, buffer_type: int | None = None) -> None:
        super().__init__()
        lib, data = self.lib, matrices.data
        self.matrices = matrices
        self.tensor = self.new(matrices.kind, *matrices.shape)
        if buffer_type:
            buffer = lib.ggml_backend_buft_alloc_buffer(buffer_type, data.nbytes)
        else:
            buffer = lib.ggml_backend_cpu_buffer_from_ptr(data.data_ptr(), data.nbytes)
        weakref.finalize(self, lib.ggml_backend_buffer_free, buffer)
        base = lib.ggml_backend_buffer_get_base(buffer)
        advise_huge_pages(base, data.nbytes)
        lib.ggml_backend_tensor_alloc(buffer, self.tensor, base)

    def is_supported(self) -> bool:
        x, ids = self.new("f32", 1, 1, self.matrices.shape[2]), self.new("i32", 1, 1, 1)
        product = self.lib.ggml_mul_mat_id(self.context, self.tensor, x, ids)
        return self.lib.ggml_backend_supports_op(backend(), product)

    def fill(self) -> None:
        data = self.matrices.data
        self.lib.ggml_backend_tensor_set(self.tensor, data.data_ptr(), 0, data.nbytes)


class Graph(Tensors):
    """Built, allocated and planned once for a number of tokens."""

    def __init__(self, gate_up: Weight, down: Weight, tokens: int, top_k: int) -> None:
        super().__init__()
        lib, context, width = self.lib, self.context, down.matrices.shape[1]
        self.tokens = tokens
        self.inputs = x, ids, weights = (
            self.new("f32", tokens, 1, width),
            self.new("i32", 1, tokens, top_k),
            self.new("f32", tokens, top_k, 1),
        )
        hidden = lib.ggml_swiglu(context, lib.ggml_mul_mat_id(context, gate_up.tensor, x, ids))
        rows = lib.ggml_mul(
            context, lib.ggml_mul_mat_id(context, down.tensor, hidden, ids), weights
        )
        row_bytes = lib.ggml_row_size(ggml.TYPES["f32"], width)
        slots = [
            lib.ggml_view_2d(context, rows, width, tokens, top_k * row_bytes, slot * row_bytes)
            for slot in range(top_k)
        ]
        out = reduce(partial(lib.ggml_add, context), slots)
        for tensor in self.inputs:
            lib.ggml_set_input(tensor)
        lib.ggml_set_output(out)

        graph = lib.ggml_new_graph(context)
        for tensor in (*slots, out):
            lib.ggml_build_forward_expand(graph, tensor)
        allocator = lib.ggml_gallocr_new(lib.ggml_backend_cpu_buffer_type())
        weakref.finalize(self, lib.ggml_gallocr_free, allocator)
        if not lib.ggml_gallocr_alloc_graph(allocator, graph):
            raise MemoryError("ggml could not allocate its graph")
        self.backend = backend()
        self.plan = lib.ggml_backend_graph_plan_create(self.backend, graph)
        weakref.finalize(self, lib.ggml_backend_graph_plan_free, self.backend, self.plan)
        result = (ctypes.c_float * (tokens * width)).from_address(lib.ggml_get_data(out))
        self.result = torch.frombuffer(result, dtype=torch.float32).view(tokens, width)

    def compute(self) -> torch.Tensor:
        if self.lib.ggml_backend_graph_plan_compute(self.backend, self.plan) != 0:
            raise RuntimeError("ggml could not compute its graph")
        return self.result


class Layer:
    def __init__(self, gate_up: Weight, down: Weight) -> None:
        self.weights = gate_up, down
        self.graph: Graph | None = None

    def load(self, batch: Batch) -> Call:
        if self.graph is None or self.graph.tokens != len(batch.x):
            self.graph = Graph(*self.weights, *batch.ids.shape)
        values = batch.x.float(), batch.ids, batch.weights.float()
        for tensor, value in zip(self.graph.inputs, values, strict=True):
            self.graph.lib.ggml_backend_tensor_set(tensor, value.data_ptr(), 0, value.nbytes)
        return self.graph.compute


def ggml_sides(gate_up: Matrices, down: Matrices) -> list[Side]:
    """Repacking is llama.cpp's default where ggml offers it, but is not always the faster."""
    if not ggml.library():
        return []
    spin = 0 if shares_threads_with_torch() else 0.05
    sides = [Side("ggml", "ggml", Layer(Weight(gate_up), Weight(down)).load, spin)]
    if buffer_type := ggml.repacking_buffer_type():
        repacked = Weight(gate_up, buffer_type), Weight(down, buffer_type)
        if all(weight.is_supported() for weight in repacked):
            for weight in repacked:
                weight.fill()
            # Its table of rows has room for each token once an expert.
            load = Layer(*repacked).load
            sides.append(Side("ggml", "ggml repacked", load, spin, takes_repeated_ids=False))
    return sides
