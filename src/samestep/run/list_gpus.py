"""A script that prints the UUID of each GPU that CUDA would give a job, in CUDA's order.

NVML will not do for that: it orders GPUs differently, and ignores CUDA_VISIBLE_DEVICES.
"""

import ctypes
import uuid


def main() -> None:
    cuda, count, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return
    # Only the second version, from CUDA 11.4 on, tells the MIG instances of a card apart.
    get_uuid = getattr(cuda, "cuDeviceGetUuid_v2", None) or cuda.cuDeviceGetUuid
    for ordinal in range(count.value):
        name = ctypes.create_string_buffer(16)
        if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or get_uuid(name, device):
            return
        print(uuid.UUID(bytes=name.raw))


if __name__ == "__main__":
    main()
