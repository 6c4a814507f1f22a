"""The processor that code is generated for."""

from dataclasses import dataclass
from functools import cache

from llvmlite import binding as llvm


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    """LLVM's list, such as `+avx2,-avx512f`."""
    lanes: int
    """How many float32 values a vector register holds."""

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.lanes < 16 else 32

    @property
    def multiplies_bytes(self) -> bool:
        """Whether it has VNNI, in either encoding."""
        return self.has("avxvnni") or (self.has("avx512vnni") and self.has("avx512vl"))

    @property
    def converts_float16(self) -> bool:
        """Without this, LLVM would call a support library that is not there."""
        return self.is_arm or self.has("f16c")


@cache
def host() -> Target:
    features = llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), lanes)
