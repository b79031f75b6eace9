"""Another program on the first GPU, written against the driver's API.

Given `count`, it prints the number of GPUs. Given `leave BYTES`, it takes all of the GPU's
memory but that much, prints what it took, and keeps it until its standard input closes.
"""

import ctypes
import sys
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

OUT_OF_MEMORY = 2
PAGE_BYTES = 2 * 2**20


class Driver:
    def __init__(self):
        self._library = ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", 0)

    def _call(self, name, *arguments, tolerated=0):
        code = getattr(self._library, name)(*arguments)
        if code not in (0, tolerated):
            sys.exit(f"{name} failed with {code}")
        return code == 0

    def count_gpus(self):
        count = c_int()
        self._call("cuDeviceGetCount", byref(count))
        return count.value

    def open_first_gpu(self):
        gpu, context = c_int(), c_void_p()
        self._call("cuDeviceGet", byref(gpu), 0)
        self._call("cuDevicePrimaryCtxRetain", byref(context), gpu)
        self._call("cuCtxSetCurrent", context)

    def free_bytes(self):
        free, total = c_size_t(), c_size_t()
        self._call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value

    def take_all_but(self, left_bytes):
        """In pieces, since a real GPU may not have its free memory in one."""
        taken, piece = 0, 2**30
        while piece >= PAGE_BYTES:
            if self.free_bytes() - piece >= left_bytes and self._call(
                "cuMemAlloc_v2", byref(c_uint64()), c_size_t(piece), tolerated=OUT_OF_MEMORY
            ):
                taken += piece
            else:
                piece //= 2
        return taken


def main(command, left_bytes=0):
    driver = Driver()
    if command == "count":
        print(driver.count_gpus())
        return
    driver.open_first_gpu()
    print(driver.take_all_but(int(left_bytes)), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
