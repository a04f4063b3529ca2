"""Checks what nvcc made of the hot kernels: no spills, enough blocks at once, and the instructions they are meant for.

Usage: check_kernels.py LIBRARY ARCHITECTURE... It prints a table, and exits with 77 where the tools are missing.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SKIPPED = 77
REGISTERS = 65536  # of a multiprocessor
SHARED_BYTES = 100 * 1024  # the least that one has, from sm_80 up
RESERVED_BYTES = 1024  # of it, for each block

WIDE_LOAD = r"LDG\.E\S*\.128"
DOT_PRODUCT = r"IDP\.4A"
TENSOR_CORE = r"IMMA\.168(16|32)\.S8\.S8"


@dataclass(frozen=True)
class Rule:
    name: str  # a pattern for the mangled name
    threads: int
    blocks: int  # that must fit a multiprocessor
    instructions: tuple[str, ...]


# The first that matches a kernel counts.
RULES = [
    Rule("multiplyVectors.*QuantizedDots", 256, 3, (WIDE_LOAD, DOT_PRODUCT)),
    Rule("multiplyVectors.*FloatDots", 256, 3, (WIDE_LOAD, "FFMA")),
    Rule("multiplyTiles.*TensorCores.*DTypeE0E", 256, 1, (WIDE_LOAD, "LDSM", TENSOR_CORE)),  # the rarer types
    Rule("multiplyTiles.*TensorCores", 256, 2, (WIDE_LOAD, "LDSM", TENSOR_CORE)),
    Rule("multiplyTiles.*FloatCores", 256, 2, (WIDE_LOAD, r"LDS\.128")),
    Rule("attend", 128, 3, (WIDE_LOAD, r"LDS\.128")),
    Rule("prepareRows", 256, 3, (WIDE_LOAD,)),
    Rule("4scanI", 128, 2, (r"LDS\.128", "SHFL")),
]


@dataclass(frozen=True)
class Kernel:
    architecture: str
    name: str
    registers: int
    shared_bytes: int
    code: str

    def blocks(self, threads: int) -> int:
        allotted = -(-self.registers // 8) * 8
        return min(REGISTERS // (allotted * threads), SHARED_BYTES // (self.shared_bytes + RESERVED_BYTES))


def read_kernels(library: Path, search_path: str) -> Iterator[Kernel]:
    with tempfile.TemporaryDirectory() as folder:

        def output_of(*command: str | Path) -> str:
            return subprocess.check_output(command, cwd=folder, env={**os.environ, "PATH": search_path}, text=True)

        output_of("cuobjdump", "--extract-elf", "all", library)
        for cubin in sorted(Path(folder).iterdir()):
            # Most of the time of a listing goes into an analysis that only labels jumps.
            listing = output_of("nvdisasm", "--print-code", "--no-dataflow", cubin)
            parts = re.split(r"^\.text\.(\S+):$", listing, flags=re.MULTILINE)
            code = dict(zip(parts[1::2], parts[2::2], strict=True))
            usage = output_of("cuobjdump", "--dump-resource-usage", cubin)
            for name, registers, shared in re.findall(r"Function (\S+):\s+REG:(\d+).* SHARED:(\d+)", usage):
                yield Kernel(cubin.suffixes[-2].lstrip("."), name, int(registers), int(shared), code[name])


def faults_of(kernel: Kernel, rule: Rule) -> Iterator[str]:
    if re.search(r"\b(STL|LDL)\b", kernel.code):
        yield "uses local memory"
    if kernel.blocks(rule.threads) < rule.blocks:
        yield f"should fit {rule.blocks} blocks"
    yield from (f"lacks {pattern}" for pattern in rule.instructions if not re.search(pattern, kernel.code))


def main() -> int:
    from_pypi = map(str, Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin"))
    search_path = os.pathsep.join([*from_pypi, os.environ["PATH"]])
    if not all(shutil.which(tool, path=search_path) for tool in ("cuobjdump", "nvdisasm")):
        print("Skipped: install nvidia-cuda-cuobjdump and nvidia-cuda-nvdisasm with pip.")
        return SKIPPED
    unused = {(rule, architecture) for rule in RULES for architecture in sys.argv[2:]}
    failed = False
    for kernel in read_kernels(Path(sys.argv[1]).resolve(), search_path):
        rule = next((rule for rule in RULES if re.search(rule.name, kernel.name)), None)
        if rule is None:
            continue
        unused.discard((rule, kernel.architecture))
        faults = list(faults_of(kernel, rule))
        failed = failed or bool(faults)
        print(
            f"{kernel.architecture} {kernel.registers:3} registers {kernel.shared_bytes:5} shared bytes",
            f"{kernel.blocks(rule.threads)} blocks",
            re.sub(r".*_cu_[0-9a-f]{8}", "", kernel.name),
            *(f"FAILS: {fault}" for fault in faults),
        )
    for rule, architecture in unused:
        print(f"FAILS: no kernel for {architecture} is called {rule.name}")
    return 1 if failed or unused else 0


if __name__ == "__main__":
    sys.exit(main())
