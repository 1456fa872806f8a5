"""Builds variants through CMake, and tells why one failed."""

import re
import resource
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

AUTOSCHEDULERS = ("Adams2019", "Mullapudi2016", "Li2018")
DEVICE_AUTOSCHEDULERS = ("Anderson2021",)
SEARCH_SECONDS = 180


@dataclass(frozen=True)
class Variant:
    tree: Path
    function: str
    #: A name, and perhaps `:parameter=value,...`.
    schedule: str
    is_automatic: bool

    @property
    def target(self) -> str:
        return re.sub(r"\W", "_", f"{self.function}_{self.schedule}", flags=re.ASCII)

    def file(self, extension: str) -> Path:
        return self.tree / "bench" / "experiments" / f"{self.target}.{extension}"

    @property
    def library(self) -> Path:
        return self.file("a").with_name(f"lib{self.target}.a")

    def build(self, seconds: int) -> None:
        """Leaves the module and the library, or else the log alone."""

        def limit_search() -> None:
            resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 5))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

        with self.file("log").open("w") as log:
            command = ["cmake", "--build", self.tree, "--target", self.target]
            status = subprocess.call(command, stdout=log, stderr=log, preexec_fn=limit_search)
        if status != 0:
            self.file("so").unlink(missing_ok=True)
            self.library.unlink(missing_ok=True)

    def export(self, symbol: str, folder: Path) -> None:
        """Under the names that the library's own build of the kernel has, to stand in for it."""
        headers = folder / "halmoe" / "kernels"
        headers.mkdir(parents=True, exist_ok=True)
        shutil.copy(self.library, folder / f"lib{symbol}.a")
        shutil.copy(self.file("h"), headers / f"{symbol}.h")
        for header in ("HalideRuntime.h", "HalideBuffer.h"):
            shutil.copy(self.library.with_name(header), folder)

    def failure(self) -> str | None:
        if self.file("so").exists():
            return None
        if not self.file("log").exists():
            return "not built"
        log = self.file("log").read_text()
        if "SIGXCPU" in log or "CPU time limit" in log:
            return "no schedule in time"
        found = re.search(r"[Ee]rror: (\S.*)", log)
        what = "fails to schedule" if self.is_automatic else "does not build"
        return f"{what}: {found[1][:100]}" if found else what


def cmake(*arguments: str | Path) -> None:
    done = subprocess.run(["cmake", *arguments], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stdout + done.stderr)


def build_all(
    tree: Path, variants: list[Variant], model: str, tokens: int, plugins: list[Path], seconds: int
) -> None:
    entries = ";".join(f"{v.function.removeprefix('halmoe_')}={v.schedule}" for v in variants)
    sizes = f"-DHALMOE_SCHEDULE_MODEL={model}", f"-DHALMOE_SCHEDULE_TOKENS={tokens}"
    loaded = f"-DHALMOE_SCHEDULE_PLUGINS={';'.join(map(str, plugins))}"
    try:
        cmake("-B", tree, f"-DHALMOE_SCHEDULES={entries}", loaded, *sizes)
        if any(variant.is_automatic for variant in variants):
            print("Recording the sizes of real launches", file=sys.stderr, flush=True)
            cmake("--build", tree, "--target", "halmoe_estimates")
        for number, variant in enumerate(variants, 1):
            print(f"[{number}/{len(variants)}] {variant.target}", file=sys.stderr, flush=True)
            variant.build(seconds)
            if variant.failure():
                print(f"  failed: see {variant.file('log')}", file=sys.stderr)
            else:
                print(f"  {variant.library}", file=sys.stderr)
    finally:
        # Or the tree could not be configured once a named schedule is gone.
        cmake("-B", tree, "-DHALMOE_SCHEDULES=", "-DHALMOE_SCHEDULE_PLUGINS=")
