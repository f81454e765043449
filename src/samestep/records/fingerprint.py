"""The hardware and software that a run used, and which of those affect its rounding."""

from samestep.common.files import digest
from samestep.common.stored import Stored


class Hardware(Stored):
    architecture: str
    cpu: str
    cpu_id: str
    """Vendor, family and model."""
    cpu_cache: str | None
    cpu_features: str
    """The processor's vector extensions."""
    cpu_count: int
    memory_bytes: int


class Gpu(Stored):
    name: str
    capability: str
    multiprocessors: int
    memory_bytes: int
    cuda: str | None
    cudnn: int | None
    driver: str | None


class Git(Stored):
    revision: str
    dirty: bool


class Fingerprint(Stored):
    device: str
    """Where the training was seen to run, whatever the config asked for."""
    python: str
    torch: str
    libraries: dict[str, str]
    """Versions of the well-known libraries that the job imported."""
    instruction_set: str
    threads: int
    kernel_settings: dict[str, str]
    """Environment variables that choose among kernels."""
    gpu: Gpu | None
    hardware: Hardware
    git: Git | None

    @property
    def memory(self) -> int:
        """The device's, in bytes."""
        return (self.gpu or self.hardware).memory_bytes

    def numeric(self) -> dict[str, str]:
        """Two runs that agree on these are expected to round alike.

        Other libraries and the driver are left out: if upgrading one changes the numbers, that is news.
        """
        parts = {
            "device": self.device,
            "torch": self.torch,
            "architecture": self.hardware.architecture,
            "instruction set": self.instruction_set,
            "threads": self.threads,
            **self.kernel_settings,
        }
        if gpu := self.gpu:
            parts |= {"GPU": gpu.name, "multiprocessors": gpu.multiprocessors}
            parts |= {"CUDA": str(gpu.cuda), "cuDNN": str(gpu.cudnn)}
        else:
            # MKL and oneDNN choose kernels by processor, and block sizes by cache.
            parts |= {"processor": self.hardware.cpu_id, "cache": str(self.hardware.cpu_cache)}
            parts |= {"vector extensions": self.hardware.cpu_features}
        return {name: str(value) for name, value in parts.items()}

    def short_id(self) -> str:
        return digest(self.numeric())[:8]

    def differences(self, other: "Fingerprint") -> list[str]:
        """How the other's numeric fingerprint differs from this one, in words."""
        here, there = self.numeric(), other.numeric()
        names = ["device"] if self.device != other.device else list(here | there)
        words = {key: f"{key} {there.get(key, 'unset')} (here {here.get(key, 'unset')})" for key in names}
        words["vector extensions"] = "other vector extensions"
        return [words[key] for key in names if here.get(key) != there.get(key)]
