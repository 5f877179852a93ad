"""The optional instructions of processors, by the macros with which a compiler says it uses them.

Those of AMX are left out, since the kernels ask the system for that unit and can do without it.
"""

from typing import NamedTuple


class Word(NamedTuple):
    """A word in which a processor reports features. `bits` has the place of each, by its macro.

    `source` names the word to a bundle's C function `is_present`.
    """

    source: str
    bits: dict[str, int]


def _cpuid(leaf: int, subleaf: int, register: str, **bits: int) -> Word:
    source = f"{leaf:#x}, {subleaf}, {'abcd'.index(register)}"
    return Word(source, {f"__{name}__": bit for name, bit in bits.items()})


def _hwcap(word: str, **bits: int) -> Word:
    return Word(word, {f"__ARM_FEATURE_{name}": bit for name, bit in bits.items()})


X86 = (
    Word("0", {"__AVX__": 2, "__AVX512F__": 7}),
    _cpuid(7, 0, "b", AVX512F=16, AVX2=5, BMI=3, BMI2=8),
    _cpuid(7, 0, "b", AVX512DQ=17, AVX512IFMA=21, AVX512ER=27, AVX512CD=28),
    _cpuid(7, 0, "b", AVX512BW=30, AVX512VL=31),
    _cpuid(7, 0, "c", AVX512VBMI=1, AVX512VBMI2=6, GFNI=8),
    _cpuid(7, 0, "c", AVX512VNNI=11, AVX512BITALG=12, AVX512VPOPCNTDQ=14),
    _cpuid(7, 0, "d", AVX512FP16=23),
    _cpuid(7, 1, "a", AVXVNNI=4, AVX512BF16=5, AVXIFMA=23),
    _cpuid(7, 1, "d", AVXVNNIINT8=4, AVXNECONVERT=5, AVXVNNIINT16=10, APX_F=21),
    _cpuid(1, 0, "c", SSE3=0, SSSE3=9, FMA=12, SSE4_1=19, SSE4_2=20),
    _cpuid(1, 0, "c", MOVBE=22, POPCNT=23, AVX=28, F16C=29),
    _cpuid(0x80000001, 0, "c", LZCNT=5, SSE4A=6, XOP=11, FMA4=16, TBM=21),
)
ARM = (
    _hwcap("AT_HWCAP", CRC32=7, ATOMICS=8, FP16_SCALAR_ARITHMETIC=9, FP16_VECTOR_ARITHMETIC=10),
    _hwcap("AT_HWCAP", QRDMX=12, COMPLEX=14, RCPC=15, SHA3=17, DOTPROD=20, SVE=22, FP16_FML=23),
    _hwcap("AT_HWCAP2", SVE2=1, FRINT=8, MATMUL_INT8=13, BF16_VECTOR_ARITHMETIC=14),
    _hwcap("AT_HWCAP2", CSSC=34, MOPS=43),
)
MACROS = list({macro: None for word in (*X86, *ARM) for macro in word.bits})
