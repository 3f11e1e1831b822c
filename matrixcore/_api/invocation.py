"""The general path of a call: any arrays, in any place."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import NoneType
from typing import Any

import numpy as np

from matrixcore import _arrays
from matrixcore._api.call import Call, checked_call, ensure_usable
from matrixcore._arrays import OWN, BlockScale, Borrowed, Library, transfer, unlabelled
from matrixcore._errors import InvalidType, InvalidValue, shown
from matrixcore._gemm.epilogue import parse_activation, plain_number, with_numbers_in_alpha
from matrixcore._gemm.grouped_request import check_offsets
from matrixcore._gemm.lower import make_request
from matrixcore._gemm.places import HOST, Place
from matrixcore._gemm.request import Options
from matrixcore._gemm.slots import SLOTS, Addresses, Arguments, Views, addresses_of
from matrixcore._gemm.via import parse_via
from matrixcore._numerics import host
from matrixcore._parsing import parse_exact_type, parse_flag, parse_optional_flag, parse_pair
from matrixcore._planner.search import Decision
from matrixcore._runtime import selection
from matrixcore._runtime.capture import refuse_wait
from matrixcore._runtime.registry import backend_of, registry, runtime_of
from matrixcore._table import Instruction
from matrixcore._table.devices import Device


def normalized(given: Arguments) -> Arguments:
    """With plain coefficients, scales that are numbers folded into `alpha`, and no unread `c`."""
    alpha, scale_a, scale_b = with_numbers_in_alpha(given.alpha, given.scale_a, given.scale_b)
    alpha, beta = plain_number("alpha", alpha), plain_number("beta", given.beta)
    c = None if beta == 0 else given.c
    return Arguments(given.a, given.b, c, given.out, scale_a, scale_b, alpha, beta, given.offsets)


def completed(options: Options, given: Arguments) -> Options:
    """With what the coefficients and the scales say of the call."""
    is_complex = complex in (type(given.alpha), type(given.beta))
    if is_complex != options.has_complex_coefficients:
        options = options._replace(has_complex_coefficients=is_complex)
    if given.scale_a is None and given.scale_b is None:
        return options
    a, b = (x.block if isinstance(x, BlockScale) else None for x in (given.scale_a, given.scale_b))
    return options._replace(blocks=(a, b))


def has_whole_coefficients(given: Arguments) -> bool:
    return isinstance(given.alpha, int) and (given.c is None or isinstance(given.beta, int))


def _borrowed(given: Arguments) -> dict[str, Borrowed]:
    arrays = {}
    for name in SLOTS:
        array = getattr(given, name)
        if array is None and name not in ("a", "b"):
            continue
        if isinstance(array, BlockScale) and not name.startswith("scale"):
            raise InvalidType(f"`{name}` is a BlockScale. Pass it as scale_a= or scale_b=.")
        arrays[name] = _arrays.borrow(array, for_writing=name == "out", takes_complex=True)
    return arrays


def _common_place(arrays: dict[str, Borrowed]) -> Place:
    place = arrays["a"].view.place
    for name, array in arrays.items():
        if array.view.place != place:
            raise InvalidValue(
                f"`a` is on {place} and `{name}` is on {array.view.place}. "
                "Move all the arrays to one place."
            )
    return place


def _device_for(place: Place, spec: object) -> Device:
    if place == HOST:
        return selection.current_device() if spec is None else selection.resolve_device(spec)
    named = selection.requested_device() if spec is None else selection.resolve_device(spec)
    if named is None:
        return selection.device_at(place)
    if named.kind != "described" and Place(named.backend, named.index) != place:
        source = "mc.use or MATRIXCORE_DEVICE" if spec is None else "device="
        raise InvalidValue(
            f"The arrays are on {place}, but {source} names {named.spec}. "
            f"Move the arrays, or pass device='{place}'."
        )
    return named


def _uses_host_memory(device: Device) -> bool:
    return device.backend in registry().backends and backend_of(device).uses_host_memory


def settled(options: Options, device: Device) -> Options:
    """The options in canonical, hashable form, with `use`'s default filled in."""
    if not isinstance(options.instruction, (str, Instruction, NoneType)):
        raise InvalidType(f"instruction={shown(options.instruction)} is not a name. Try 'mma'.")
    fallback = selection.falls_back(parse_optional_flag("fallback", options.fallback))
    return Options(
        None if options.dtype is None else parse_pair(options.dtype),
        None if options.acc is None else parse_exact_type(options.acc),
        None if options.out_dtype is None else parse_exact_type(options.out_dtype, storage=True),
        parse_activation(options.activation),
        device,
        None if options.instruction is None else str(options.instruction),
        parse_flag("reproducible", options.reproducible),
        parse_flag("fast_accum", options.fast_accum),
        fallback,
        options.window,
        options.blocks,
        options.block_format,
        options.has_complex_coefficients,
        parse_via(options.via),
    )


@dataclass
class Invocation:
    """One call's arrays, borrowed and checked. Nothing is written until `run`."""

    call: Call
    options: Options
    given: Arguments
    arrays: dict[str, Borrowed]  # "a" and "b", and the others where they count
    transfers: bool  # the arrays are on the host, and the device has memory of its own

    @classmethod
    def of(cls, options: Options, given: Arguments) -> "Invocation":
        given = normalized(given)
        arrays = _borrowed(given)
        place = _common_place(arrays)
        device = _device_for(place, options.device)
        options = settled(completed(options, given), device)

        transfers = place == HOST and not _uses_host_memory(device)
        views = {name: array.view for name, array in arrays.items()}
        whole = has_whole_coefficients(given)
        if transfers:
            there = Place(device.backend, device.index)
            # `out` is checked as it lies, though the device computes into a fresh array.
            result = make_request(device, options, Views(**views), whole).result
            if views.pop("out", None):
                options = options._replace(out_dtype=result.dtype)
            views = {name: transfer.uploaded_view(view, there) for name, view in views.items()}
        call = checked_call(device, options, Views(**views), whole)
        if given.alpha != 1 or given.beta != 1:
            call.coefficients(given.alpha, given.beta)
        return cls(call, options, given, arrays, transfers)

    def decision(self) -> Decision:
        return self.call.decision(None if self.transfers else _addresses(self.arrays))

    def run(self) -> Any:
        ensure_usable(self.call.device)
        first, result, out = self.arrays["a"], self.call.request.result, self.given.out
        if first.view.place == HOST:
            self._check_integers()
        if out is None:
            made, address = self.call.new_result(first.library, first.view.place)
            self.arrays["out"] = Borrowed(result, address, made, first.library)
            if first.view.place == HOST:
                host.prefer_huge_pages(address, math.prod(result.shape) * result.dtype.itemsize)
        if self.transfers:
            self._run_through_copies()
        else:
            self._run_in_place()
        if out is None:
            return first.library.deliver(made, unlabelled(self.given.a))
        self.arrays["out"].library.mark_written(unlabelled(out))
        return out

    def launcher(self) -> Callable[[], object]:
        """For timing: queues the GEMM into `out` on the default stream, and does not wait."""
        return partial(self._queue, OWN, _addresses(self.arrays), 0)

    def _queue(self, allocator: Library, addresses: Addresses, stream: int) -> Any:
        return self.call.run(allocator, addresses, self.given.alpha, self.given.beta, stream)

    def _check_integers(self) -> None:
        problem = self.call.request.problem
        targets = {"a": problem.types.a, "b": problem.types.b, "c": problem.epilogue}
        for name, target in targets.items():
            if name in self.arrays:
                transfer.check_integer_range(name, self.arrays[name], target)
        if groups := problem.groups:
            check_offsets(transfer.fetched(self.arrays["offsets"]), getattr(problem, groups.axis))

    def _run_in_place(self) -> None:
        library, place = self.arrays["a"].library, self.call.place
        if place == HOST:
            self._queue(OWN, _addresses(self.arrays), 0)
            return
        runtime = runtime_of(self.call.device)
        stream = library.stream(place)
        other_streams: set[int] = set()
        waits = not library.has_streams
        for each in {array.library for array in self.arrays.values()} - {library}:
            other_streams |= {each.stream(place)} - {stream}
            waits = waits or bool(other_streams) or not each.has_streams
        if waits:
            refuse_wait(runtime, stream)  # before anything is queued
        for other in other_streams:
            runtime.synchronize(other)
        allocator = library if library.has_streams else OWN
        workspace = self._queue(allocator, _addresses(self.arrays), stream)
        if waits:
            runtime.synchronize(stream)
        del workspace

    def _run_through_copies(self) -> None:
        place = self.call.place
        arrays = {n: transfer.upload(x, place) for n, x in self.arrays.items() if n != "out"}
        computed = OWN.empty_like(self.call.request.result, place).owner
        workspace = self._queue(OWN, _addresses(arrays | {"out": OWN.borrow(computed)}), 0)
        target = self.arrays["out"]
        host.values_of(target.view, target.address)[...] = np.asarray(computed)
        del workspace


def _addresses(arrays: dict[str, Borrowed]) -> Addresses:
    return addresses_of([arrays[name].address if name in arrays else 0 for name in SLOTS])
