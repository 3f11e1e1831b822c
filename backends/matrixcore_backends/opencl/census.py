"""Asks the OpenCL drivers for their devices. It imports nothing of matrixcore, so that it can
also run as a short-lived script: NVIDIA's driver initialises CUDA in whoever asks."""

import contextlib
import ctypes
import json
import sys
from typing import Any

XMX_EXTENSION = "cl_intel_subgroup_matrix_multiply_accumulate"
_SUB_GROUP_SIZES_INTEL = 0x4108
_GET_DEVICE_INFO = 3  # its place in a driver's dispatch table, by cl_khr_icd


def query_sizes(device: Any, name: int) -> list[int]:
    """A list of sizes that pyopencl has no name for, and so will not ask the driver about."""
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    table = ctypes.POINTER(pointer).from_address(device.int_ptr)
    signature = ctypes.CFUNCTYPE(ctypes.c_int, pointer, ctypes.c_uint, size, pointer, pointer)
    get_device_info = signature(table[_GET_DEVICE_INFO])
    sizes, filled = (size * 64)(), size()
    if get_device_info(device.int_ptr, name, ctypes.sizeof(sizes), sizes, ctypes.byref(filled)):
        return []
    return list(sizes[: filled.value // ctypes.sizeof(size)])


def _facts(cl: Any, device: Any) -> dict[str, Any]:
    extensions = device.extensions.split()
    facts = {
        "name": device.name.strip(),
        "vendor": device.vendor,
        "platform": device.platform.name,
        "extensions": extensions,
        "is_cpu": bool(device.type & cl.device_type.CPU),
        "vector_bytes": 4 * device.native_vector_width_float,
        "units": device.max_compute_units,
    }
    if "cl_nv_device_attribute_query" in extensions:
        major, minor = device.compute_capability_major_nv, device.compute_capability_minor_nv
        facts["capability"] = f"sm_{major}{minor}"
    if XMX_EXTENSION in extensions:
        facts["least_subgroup"] = min(query_sizes(device, _SUB_GROUP_SIZES_INTEL), default=None)
    return facts


def take() -> dict[str, Any]:
    """The facts of each device, in the drivers' order, or an error as a phrase."""
    try:
        import pyopencl as cl
    except (ImportError, OSError) as error:
        return {"error": f"pyopencl does not import ({error})"}
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    found = []
    for platform in platforms:
        with contextlib.suppress(cl.Error):  # a driver that is installed without its hardware
            found += platform.get_devices()
    # A driver that is registered twice lists its devices twice.
    return {"devices": [_facts(cl, device) for device in dict.fromkeys(found)]}


if __name__ == "__main__":
    sys.path[:] = sys.argv[1:]
    print(json.dumps(take()))
