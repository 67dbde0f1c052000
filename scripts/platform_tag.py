"""Reads from an executable which systems can run it, as the platform tag of a Python wheel.

An installer trusts the tag, so a wrong one installs a program that cannot start.
"""

import json
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from macholib import MachO, mach_o  # type: ignore[import-untyped]

MACOS_PROCESSORS = {0x0100_0007: "x86_64", 0x0100_000C: "arm64"}
WINDOWS_PROCESSORS = {0x8664: "amd64", 0xAA64: "arm64"}


def platform_tag(binary: Path) -> str:
    """Exits with the reason if the binary would run only on machines like the one that built it."""
    content = binary.read_bytes()
    if content.startswith(b"\x7fELF"):
        return linux_tag(binary)
    if content.startswith(b"\xcf\xfa\xed\xfe"):
        return macos_tag(binary)
    if content.startswith(b"MZ"):
        (header,) = struct.unpack_from("<I", content, 0x3C)
        (processor,) = struct.unpack_from("<H", content, header + 4)
        return f"win_{WINDOWS_PROCESSORS[processor]}"
    sys.exit(f"{binary} is not an executable for Linux, macOS or Windows. Name the built purser.")


def linux_tag(binary: Path) -> str:
    """Asks auditwheel, which knows the libraries and symbol versions that each tag promises."""
    with tempfile.TemporaryDirectory() as folder:
        # auditwheel reads only wheels, and looks at the files that RECORD lists.
        probe = Path(folder, "probe-0-py3-none-any.whl")
        with zipfile.ZipFile(probe, "w", strict_timestamps=False) as archive:
            archive.write(binary, "program")
            archive.writestr("probe-0.dist-info/RECORD", "program,,\n")
        command = [sys.executable, "-m", "auditwheel", "show", "--json", str(probe)]
        audit = subprocess.run(command, check=False, capture_output=True, text=True)
    if audit.returncode != 0:
        sys.exit(f"auditwheel cannot read {binary}:\n{audit.stderr}{audit.stdout}")
    report = json.loads(audit.stdout)
    require_no_libraries(binary, list(report["external_libs"]))
    tag: str = report["overall_tag"]
    if not tag.startswith(("manylinux", "musllinux")):
        sys.exit(
            f"{binary} needs a newer processor or C library than any wheel may. Build it without "
            f"`target-cpu`, or on an older system. auditwheel reports:\n{audit.stdout}"
        )
    return tag


def macos_tag(binary: Path) -> str:
    (header,) = MachO.MachO(str(binary)).headers
    libraries = [path for _, _, path in header.walkRelocatables()]
    system = ("/usr/lib/", "/System/Library/")
    require_no_libraries(binary, [path for path in libraries if not path.startswith(system)])
    commands = {load.cmd: command for load, command, _ in header.commands}
    if mach_o.LC_BUILD_VERSION in commands:
        oldest = commands[mach_o.LC_BUILD_VERSION].minos
    else:
        oldest = commands[mach_o.LC_VERSION_MIN_MACOSX].version
    major, minor = oldest >> 16, oldest >> 8 & 0xFF
    # From macOS 11 on, installers accept only tags whose minor version is 0.
    if major >= 11 and minor > 0:
        major, minor = major + 1, 0
    return f"macosx_{major}_{minor}_{MACOS_PROCESSORS[header.header.cputype]}"


def require_no_libraries(binary: Path, libraries: list[str]) -> None:
    if libraries:
        sys.exit(
            f"{binary} needs {', '.join(libraries)}, which other machines may lack. "
            "Link it statically."
        )
