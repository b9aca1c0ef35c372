"""Joins an op's kernels to torch: autograd, torch.library and torch.func."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from . import library, torch_private
from .backend import Backend
from .backends import backend_of
from .cpu import CpuBackend
from .gpu import GpuBackend
from .gradients import Factored, Gradients


@dataclass(frozen=True)
class Kernels[B: Backend, In: NamedTuple, Out: NamedTuple]:
    """An op on one kind of device.

    `allocate` makes the outputs, which is all that tracing needs, and `forward` fills them.
    `backward` is given the results' gradients by name; of the outputs, those that the op does not
    save are None.
    """

    allocate: Callable[[B, In], Out]
    forward: Callable[[B, In, Out], None]
    backward: Callable[[B, In, Out, dict[str, Tensor]], Gradients]


class Operator[In: NamedTuple, Out: NamedTuple]:
    """A differentiable op from one named tuple to another. Its first input is a tensor, whose
    device decides which kernels run."""

    def __init__(
        self,
        name: str,
        inputs: type[In],
        outputs: type[Out],
        *,
        activations: Sequence[str],
        parameters: Sequence[str],
        results: Sequence[str],
        saved: Sequence[str],
        cpu: Kernels[CpuBackend, In, Out] | None,
        gpu: Kernels[GpuBackend, In, Out] | None,
        part_of: str | None = None,
    ) -> None:
        """
        Args:
            activations: the inputs whose gradients have their own dtype.
            parameters: the inputs whose gradients are float32, and may come as factors.
            results: the outputs that have a gradient.
            saved: the outputs that the backward pass reads. Callers may change the others in place.
            cpu, gpu: None for a fusion that only the other kind of device has.
            part_of: the public op whose kernels this one shares, if it is not one itself.
        """
        self.name, self._inputs, self._outputs = name, inputs, outputs
        self._activations, self._parameters = activations, parameters
        self._cpu: Kernels[Any, In, Out] | None = cpu
        self._gpu: Kernels[Any, In, Out] | None = gpu
        self._public_name = part_of or name
        # Places among the inputs and among the outputs, found once because small calls feel it.
        self._constant_places = library.constant_places(inputs)
        self._parameter_places = {name: inputs._fields.index(name) for name in parameters}
        self._result_places = {name: outputs._fields.index(name) for name in results}
        self._other_places = [i for i, name in enumerate(outputs._fields) if name not in results]
        self._unsaved_places = [i for i, name in enumerate(outputs._fields) if name not in saved]
        self._register()
        self._apply = torch_private.direct_apply(self._eager_function())
        self._transformable = self._transformable_function()

    def __call__(self, inputs: In) -> Out:
        if torch.compiler.is_compiling():
            outputs = self._call_registered(*inputs)
        elif torch_private.transformed():
            outputs = self._transformable.apply(*inputs)
        elif torch_private.watched(inputs):
            outputs = self._call_registered(*inputs)
        elif torch.is_grad_enabled():
            outputs = self._apply(*inputs)
        else:
            return self._forward(inputs)
        make: Callable[..., Out] = self._outputs
        return make(*outputs)

    def _kernels(self, inputs: Any) -> tuple[Backend, Kernels[Any, In, Out]]:
        backend = backend_of(inputs[0].device)
        if (kernels := backend.choose(cpu=self._cpu, gpu=self._gpu)) is None:
            raise NotImplementedError(f"{self.name} has no kernels for {backend.device}")
        return backend, kernels

    def _forward(self, inputs: In) -> Out:
        backend, kernels = self._kernels(inputs)
        outputs = kernels.allocate(backend, inputs)
        kernels.forward(backend, inputs, outputs)
        return outputs

    # The backward pass as a function of plain values, which is how torch passes them: the inputs,
    # then the saved outputs, then the outputs' gradients, with None for each one that is absent.

    def _backward(self, values: Sequence[Any]) -> Gradients:
        first_saved, first_grad = (
            len(self._inputs._fields),
            len(values) - len(self._outputs._fields),
        )
        inputs = self._inputs._make(values[:first_saved])
        outputs = self._outputs._make(
            [t if t is None else t.contiguous() for t in values[first_saved:first_grad]]
        )
        grads = {
            name: grad
            for name, i in self._result_places.items()
            if (grad := values[first_grad + i]) is not None
        }
        backend, kernels = self._kernels(inputs)
        return kernels.backward(backend, inputs, outputs, grads)

    def _with_gradients(self, values: Sequence[Any]) -> dict[str, Tensor]:
        """The inputs that are present and have a gradient, by name."""
        inputs = dict(zip(self._inputs._fields, values, strict=False))
        names = *self._activations, *self._parameters
        return {name: inputs[name] for name in names if inputs[name] is not None}

    def _register(self) -> None:
        def forward(*values: Any) -> Sequence[Tensor]:
            if torch_private.forward_mode():
                self._refuse_forward_mode()
            inputs = self._inputs._make(values)
            backend, dtype = backend_of(values[0].device), values[0].dtype
            if reason := backend.declines(self._public_name, dtype):  # traced on another machine
                raise RuntimeError(f"{self._public_name} has no kernel here: {reason}")
            return self._forward(inputs)

        def allocate(*values: Any) -> Sequence[Tensor]:
            backend, kernels = self._kernels(values)
            return kernels.allocate(backend, self._inputs._make(values))

        def backward(*values: Any) -> list[Tensor]:
            grads = self._backward(values).finish()
            return library.unshared([grads[name] for name in self._with_gradients(values)])

        def allocate_gradients(*values: Any) -> list[Tensor]:
            return [
                t.new_empty(t.shape, dtype=torch.float32 if name in self._parameters else t.dtype)
                for name, t in self._with_gradients(values).items()
            ]

        arguments, names = library.arguments_of(self._inputs), self._outputs._fields
        self._registered = library.define(self.name, arguments, forward, allocate, len(names))
        arguments += [f"Tensor? {kind}_{name}" for kind in ("saved", "grad") for name in names]
        self._registered_backward = library.define(
            f"{self.name}_backward", arguments, backward, allocate_gradients, returns=None
        )
        library.differentiate(self._registered, self._save, self._differentiate)

    def _call_registered(self, *values: Any) -> Sequence[Tensor]:
        if torch_private.exporting_to_onnx():
            raise NotImplementedError(
                f"{self._public_name} has no ONNX form; torch.export and torch.compile work"
            )
        return library.as_tuple(self._registered(*values))

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        outputs = library.as_tuple(output)
        tensors = [*inputs, *outputs]
        ctx.constants = [inputs[i] for i in self._constant_places]
        for i in self._constant_places:
            tensors[i] = None
        for i in self._unsaved_places:
            tensors[len(inputs) + i] = None
        ctx.save_for_backward(*tensors)
        ctx.mark_non_differentiable(*[outputs[i] for i in self._other_places])
        ctx.set_materialize_grads(False)

    def _restore(self, ctx: Any, grads: Sequence[Tensor | None]) -> list[Any]:
        values = [*ctx.saved_tensors, *grads]
        for i, constant in zip(self._constant_places, ctx.constants, strict=True):
            values[i] = constant
        return values

    def _in_order(self, ctx: Any, grads: dict[str, Tensor]) -> tuple[Tensor | None, ...]:
        wanted = zip(self._inputs._fields, ctx.needs_input_grad, strict=False)
        return tuple([grads.get(name) if needed else None for name, needed in wanted])

    def _differentiate(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if grads[0] is None and all(grad is None for grad in grads):
            return self._in_order(ctx, {})
        if torch.is_grad_enabled():
            self._refuse_second_derivative()
        values = self._restore(ctx, grads)
        if torch_private.watched(values):
            found = self._registered_backward(*values)
            return self._in_order(ctx, dict(zip(self._with_gradients(values), found, strict=True)))
        gradients = self._backward(values)
        if gradients.factors is None or not any(
            ctx.needs_input_grad[i] for i in self._parameter_places.values()
        ):
            return self._in_order(ctx, gradients.finished)
        if not hasattr(ctx, "take_factors"):
            return self._in_order(ctx, gradients.finish())
        ctx.take_factors(Factored(self._trained(values), gradients.factors))
        return self._in_order(ctx, gradients.finished)

    def _trained(self, values: Sequence[Any]) -> dict[str, Tensor]:
        places = self._parameter_places.items()
        return {name: t for name, i in places if (t := values[i]) is not None and t.requires_grad}

    def _eager_function(self) -> type:
        def forward(ctx: Any, *values: Any) -> Out:
            outputs = self._forward(self._inputs._make(values))
            self._save(ctx, values, outputs)
            return outputs

        function = library.autograd_function(
            self.name, forward=forward, backward=self._differentiate
        )
        # For `backward_to_factors`, which sets `take_factors` on the calls whose factors it wants.
        torch_private.node_class(function).trained_parameters = lambda ctx: self._trained(
            ctx.saved_tensors
        )
        return function

    def _transformable_function(self) -> Any:
        """For torch.func, which needs both passes as autograd functions with a rule for vmap."""

        def forward(*values: Any) -> tuple[Tensor, ...]:
            if torch_private.watched(values):
                return tuple(self._call_registered(*values))
            return tuple(self._forward(self._inputs._make(values)))

        def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
            if all(grad is None for grad in grads):
                return self._in_order(ctx, {})
            values = self._restore(ctx, grads)
            found = gradients.apply(*values)
            return self._in_order(ctx, dict(zip(self._with_gradients(values), found, strict=True)))

        gradients = library.autograd_function(
            f"{self.name}_backward",
            forward=lambda *values: tuple(self._registered_backward(*values)),
            setup_context=lambda ctx, inputs, output: None,
            backward=self._refuse_second_derivative,
            jvp=self._refuse_second_derivative,
            vmap=library.one_at_a_time(lambda *values: gradients.apply(*values)),
        )
        function = library.autograd_function(
            self.name,
            forward=forward,
            setup_context=self._save,
            backward=backward,
            jvp=self._refuse_forward_mode,
            vmap=library.one_at_a_time(lambda *values: function.apply(*values)),
        )
        return function

    def _refuse_second_derivative(self, *_: object) -> NoReturn:
        raise RuntimeError(f"{self._public_name} has no second derivative; its reference has")

    def _refuse_forward_mode(self, *_: object) -> NoReturn:
        raise NotImplementedError(
            f"{self._public_name} has no forward-mode derivative (jvp, jacfwd); "
            "use grad, vjp or jacrev, or the op's reference"
        )
