"""Compiles CUDA C for the host."""

import ctypes
import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

HERE, COMPILER = Path(__file__).parent, shutil.which("g++")
CACHE = Path(tempfile.gettempdir()) / f"fluvial-emulator-{os.getuid()}"
_OPTIONS = "-x", "c++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-ffp-contract=off", "-fno-strict-aliasing"


def _library(source, *options):
    path = CACHE / f"{hashlib.sha256(repr((source, options)).encode()).hexdigest()}.so"
    if not path.exists():
        CACHE.mkdir(0o700, exist_ok=True)
        own = path.with_suffix(f".{os.getpid()}")
        done = subprocess.run([COMPILER, *_OPTIONS, "-o", own, "-", *options], input=source, text=True, stderr=-1)
        assert not done.returncode, done.stderr
        own.replace(path)
    return path


@functools.cache
def _threads():
    library = ctypes.CDLL(_library((HERE / "threads.cpp").read_text(), "-O1"), ctypes.RTLD_GLOBAL)
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    library.launch.argtypes = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint, ctypes.c_bool
    library.launch.restype = ctypes.c_bool
    return library


class Kernel:
    def __init__(self, source):
        self.source, self.has_barriers = source, "_sync" in source
        self.word_bytes = 8 * int(re.search(r"i64 word\[(\d+)\]", source)[1])
        source = re.sub(r'asm\("cvt.f32.f16.*?\)\);', "half_to_float(y, x);", source)
        source = re.sub(r'asm\("cvt.rn.f16.f32.*?\)\);', "float_to_half(y, x);", source)
        source = f'{(HERE / "cuda.h").read_text()}{source}extern "C" void entry(Words* words) {{ kernel(*words); }}'
        _threads()
        self.entry = ctypes.CDLL(_library(source, "-nostdlib", "-lgcc")).entry

    def run(self, words, blocks):
        assert _threads().launch(self.entry, words, blocks, self.has_barriers), "some threads missed a barrier"
