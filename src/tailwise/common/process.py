"""Settings for a whole process, which a library must leave to the program that calls it."""

import atexit
import ctypes
import gc
import platform
import warnings


def tune_process() -> None:
    # PyTorch's import makes a great many lasting objects. Searching them for cycles, then and at exit, takes seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Pillow warns from half of the size that we refuse, and of odd tags without the file's name.
    warnings.filterwarnings("ignore", r"Image size .* could be decompression bomb")
    warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")
    if platform.libc_ver()[0] == "glibc":  # it would hand each step's memory back, only to fault it in again
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 1 << 30)
