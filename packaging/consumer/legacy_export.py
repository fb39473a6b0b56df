"""Exports GPU memory with the driver's own calls, for a package's `cushare run` to mend."""

import ctypes

driver = ctypes.CDLL("libcuda.so.1")
context, memory = ctypes.c_void_p(), ctypes.c_void_p()
assert driver.cuInit(0) == 0
assert driver.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
assert driver.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(1)) == 0
result = driver.cuIpcGetMemHandle(ctypes.create_string_buffer(64), memory)
assert result == 0, f"cuIpcGetMemHandle returned {result}"
