"""Feeds each parser damaged files, under caps on memory and time: `python -m tests.fuzz FOLDER ROUNDS [NAME...]`.

A parser may give a value, or raise one of its documented errors, which names a file. A round depends only on its
target's name and its number. After a crash or a hang, its file is still in FOLDER.
"""

import contextlib
import faulthandler
import io
import random
import resource
import sys
import traceback
from pathlib import Path

import fluvial as flow
from tests.fuzz.targets import FAMILIES

HEADROOM, SECONDS = 256 << 20, 20  # for each file, of which none has more than a few kilobytes


@contextlib.contextmanager
def memory_capped():
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + HEADROOM, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def ran_out_of_memory(fault):
    """Even if the parser went on to call that damage."""
    return fault is not None and (
        isinstance(fault, MemoryError | flow.OutOfMemoryError) or ran_out_of_memory(fault.__context__)
    )


def complaint_about(fault, target, folder):
    if ran_out_of_memory(fault):
        return "asked for too much memory"
    if not isinstance(fault, target.errors) or isinstance(fault, RecursionError):
        return "raised an undocumented error"
    return None if str(folder) in str(fault) else "named no file"


def put(path, content):
    path.unlink()  # it may still be mapped
    path.write_bytes(content)


def fuzz(target, folder, rounds):
    """Returns how many files were refused, and a report for each kind of failure."""
    whole = target.path.read_bytes()
    part, refused, reports = target.part or whole, 0, {}
    put(target.path, target.pack(part))
    target.read()  # so a fault in `pack` cannot pass for refusals
    with memory_capped():
        for number in range(rounds):
            put(target.path, target.pack(target.mutate(part, random.Random(f"{target.name} {number}"))))
            faulthandler.dump_traceback_later(SECONDS, exit=True, file=sys.__stderr__)
            try:
                target.read()
            except Exception as fault:
                refused += 1
                if complaint := complaint_about(fault, target, folder):
                    *_, place = traceback.extract_tb(fault.__traceback__)
                    report = f"round {number} {complaint}: {fault!r:.200} at {place.filename}:{place.lineno}"
                    reports.setdefault((complaint, type(fault), place.filename, place.lineno), report)
    faulthandler.cancel_dump_traceback_later()
    put(target.path, whole)
    return refused, list(reports.values())


def main(root, rounds, names):
    faulthandler.enable()
    failures = []
    for family in FAMILIES:
        (folder := root.absolute() / family.__name__).mkdir(parents=True)
        for target in family(folder):
            if target.name in names or not names:
                print(target.name, end=": ", flush=True)
                with contextlib.redirect_stderr(io.StringIO()):  # remarks about encodings
                    refused, reports = fuzz(target, folder, rounds)
                reports += ["no damage was noticed"] * bool(target.errors and not refused)
                print(f"{refused} of {rounds} refused", *reports, sep="\n    ")
                failures += reports
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
