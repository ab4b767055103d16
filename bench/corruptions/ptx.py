"""Run the PTX that NVRTC compiles, a thread at a time on the CPU, and count its global loads.

Each instruction becomes one C++ statement, and each register a u64 that holds its bits. Only the
instructions that the corruptions compile to are known, and any other is an error.
"""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

FLAGS = (
    *("-x", "c++", "-std=c++17", "-shared", "-fPIC", "-s", "-w", "-fwrapv", "-ffp-contract=off"),
    *("-O1", "-fno-strict-aliasing"),
)

PRELUDE = """
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64; typedef signed char s8; typedef short s16; typedef int s32;
typedef long long s64; typedef u8 b8; typedef u16 b16; typedef u32 b32; typedef u64 b64;
typedef float f32; typedef bool pred;
#define INLINE __attribute__((always_inline)) inline
template <typename T> INLINE T as(u64 bits) { return T(bits); }
template <> INLINE f32 as<f32>(u64 bits) { return __builtin_bit_cast(f32, u32(bits)); }
template <typename T> INLINE u64 bits(T value) { return value; }
INLINE u64 bits(f32 value) { return __builtin_bit_cast(u32, value); }
static u32 permuted(u64 a, u64 b, u32 how) {
    u32 result = 0;
    for (int i = 0; i < 4; ++i) {
        const s8 byte = (b << 32 | a) >> 8 * (how >> 4 * i & 7);
        result |= u32(u8(how >> 4 * i & 8 ? byte >> 7 : byte)) << 8 * i;
    }
    return result;
}
static u64 inserted(u64 field, u64 base, u32 start, u32 length) {
    const u64 mask = (~0ull >> (64 - length)) << start;
    return base & ~mask | field << start & mask;
}
static u64 loads, misaligned, _ctaid_x, _ctaid_y, _ntid_x = 1, _tid_x;
extern "C" u64 loads_so_far() { return loads; }
extern "C" u64 misaligned_so_far() { return misaligned; }
"""

LAUNCHER = """
extern "C" void launch_{name}(void** arguments) {{
    const int* grid = (int*)arguments[0];
    for (_ctaid_x = 0; _ctaid_x < grid[0] * grid[1]; ++_ctaid_x) {name}({parameters});
}}
"""

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|"}
_SIGNS |= {"xor": "^", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

FORMULAS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _SIGNS.items()},
    **{"mov": "{0}", "cvta": "{0}", "neg": "-{0}", "not": "{0} ^ {type}(-1)", "rcp": "1 / {0}"},
    **{"min": "{1} < {0} ? {1} : {0}", "max": "{0} < {1} ? {1} : {0}"},
    "abs": "{0} < 0 ? -{0} : {0}",
    "mad": "{0} * {1} + {2}",
    "fma": "__builtin_fmaf({0}, {1}, {2})",
    "selp": "{raw[2]} ? {0} : {1}",
    "shl": "u32({raw[1]}) < 64 ? u64({0}) << u32({raw[1]}) : 0",
    "shr": "__int128({0}) >> (u32({raw[1]}) < 64 ? u32({raw[1]}) : 64)",
    "clz": "{0} ? __builtin_clzll({0}) - 64 + {width} : {width}",
    "prmt": "permuted({0}, {1}, {2})",
    "bfi": "inserted({0}, {1}, {2}, {3})",
    "bfe": "{type}({0} << ({width} - {1} - {2})) >> ({width} - {2})",
    "dp2a": "{half}({0}) * u8({1}) + {half}({0} >> 16) * u8({1} >> 8) + {2}",
    "mul.hi": "__int128({0}) * {1} >> {width}",
    "mul.wide": "s64({0}) * {1}",
    "mad.wide": "s64({0}) * {1} + {raw[2]}",
}
_ROUNDING = {"rmi": "__builtin_floorf", "rni": "__builtin_rintf"}


def build(ptx: str, folder: Path) -> ctypes.CDLL:
    """A library with `launch_<kernel>(arguments)`, `loads_so_far` and `misaligned_so_far`."""
    kernels = re.findall(r"\.entry (\w+)\((.*?)\)\s*\{(.*?)^\}", ptx, re.DOTALL | re.MULTILINE)
    text = PRELUDE + "".join(_kernel(*kernel) for kernel in kernels)
    command = [sys.executable, "-m", "ziglang", "cc", *FLAGS, "-", "-o", folder / "ptx.so"]
    subprocess.run(command, input=text.encode(), check=True)
    library = ctypes.CDLL(str(folder / "ptx.so"))
    library.loads_so_far.restype = library.misaligned_so_far.restype = ctypes.c_uint64
    return library


def _kernel(name: str, parameters: str, body: str) -> str:
    names = re.findall(rf"{name}_param_\d+", parameters)
    body = re.sub(r"//.*|^\s*\..*", "", body, flags=re.MULTILINE)
    body = re.sub(r"%(\w+)\.([xy])", r"_\1_\2", body)
    body = re.sub(r"\b0f([0-9A-F]{8})", r"0x\1", body).replace("$", "").replace("%", "reg_")
    registers = ", ".join(sorted(set(re.findall(r"reg_\w+", body))))
    lines = re.findall(r"\w+:(?=\n)|[@a-z][^;]*;", body)
    return (
        f"static void {name}({', '.join(f'u64 {n}' for n in names)}) {{\nu64 {registers};\n"
        + "\n".join(map(_statement, lines))
        + ";}"
        + LAUNCHER.format(
            name=name, parameters=", ".join(f"u64(arguments[{i}])" for i in range(len(names)))
        )
    )


def _statement(line: str) -> str:
    if line.endswith(":"):
        return line
    if line.startswith("@"):
        guard, rest = line.split(None, 1)
        return f"if ({guard[1:]}) {{ {_statement(rest)} }}"
    instruction, *raw = re.findall(r"[^\s,{}\[\];]+", line)
    op, *parts = instruction.split(".")
    if op in ("ret", "bra"):
        return f"goto {raw[0]};" if raw else "return;"
    if op in ("ld", "st"):
        return _access(op, parts, raw)
    if "{" in line:
        return _packing(int(parts[-1][1:]), raw, unpacks=not line.endswith("};"))
    target, *sources = raw
    kind = parts[1] if op == "dp2a" else parts[-1]
    typed = [f"as<{kind}>({source})" for source in sources]
    if op == "cvt":
        return f"{target} = bits({parts[-2]}({_ROUNDING.get(parts[0], '')}({typed[0]})));"
    variant = f"{op}.{parts[0]}"
    formula = FORMULAS[parts[0] if op == "setp" else variant if variant in FORMULAS else op]
    value = formula.format(*typed, raw=sources, type=kind, width=kind[1:], half=f"{kind[0]}16")
    return f"{target} = bits({'s64' if op == 'setp' or 'wide' in parts else kind}({value}));"


def _access(op: str, parts: list[str], raw: list[str]) -> str:
    """A GPU faults where an address is no multiple of the whole size."""
    address, values = (raw[-1], raw[:-1]) if op == "ld" else (raw[0], raw[1:])
    kind = parts[-1]
    text = f"{{ {kind}* at = ({kind}*)({address}); "
    if parts[0] != "param":
        text += f"loads += {int(op == 'ld')}; "
        text += f"misaligned += u64(at) % ({len(values)} * sizeof(*at)) != 0; "
    for i, value in enumerate(values):
        text += f"{value} = bits(at[{i}]); " if op == "ld" else f"at[{i}] = as<{kind}>({value}); "
    return text + "}"


def _packing(width: int, raw: list[str], unpacks: bool) -> str:
    """A `mov` between one register and several that hold its parts, the lowest first."""
    whole, parts = (raw[-1], raw[:-1]) if unpacks else (raw[0], raw[1:])
    each = width // len(parts)
    if unpacks:
        return " ".join(f"{part} = {whole} >> {i * each};" for i, part in enumerate(parts))
    shifted = (f"u64(u{each}({part})) << {i * each}" for i, part in enumerate(parts))
    return f"{whole} = {' | '.join(shifted)};"
