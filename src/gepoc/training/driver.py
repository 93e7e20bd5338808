"""Asks the NVIDIA driver why PyTorch sees no card."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA, DISPLAY_CONTROLLER = "0x10de", "0x03"


class Build(NamedTuple):
    name: str  # in PyTorch's package index
    oldest_driver: int
    # The compute capabilities that it has kernels for.
    oldest_card: float
    newest_card: float


# By major version of CUDA, the newest first.
BUILDS = {13: Build("cu130", 580, 7.5, 12.9), 12: Build("cu126", 525, 5.0, 9.0)}


def version() -> str:
    return _query("driver_version") or "unknown"


def why_unusable(cuda: str | None, complaint: str | None) -> str | None:
    """None if there is no card. `cuda` is PyTorch's version of it, and `complaint` its warning."""
    listed = _query("name,driver_version")
    if "mismatch" in listed.lower():
        return "the NVIDIA driver was updated, and the old one is still loaded. Restart the machine"
    if not (card := re.fullmatch(r"(.+), ((\d+)\.[\d.]+)", listed)):
        # A node of a cluster may have the program and no card, or none that this job may use.
        if listed and "No devices" not in listed and _has_card_on_bus():
            return f"this machine has a GPU, but its driver does not work (nvidia-smi: {listed})"
        return None

    found, driver = f"this machine has a GPU ({card[1]}, driver {card[2]})", int(card[3])
    install = _install_command(driver)
    if cuda is None:
        remedy = f"Run {install}" if install else "Update the driver, and install a CUDA build"
        return f"{found}, but this build of PyTorch has no CUDA. {remedy}"
    build = BUILDS.get(int(cuda.partition(".")[0]))
    if build and driver < build.oldest_driver:
        return (
            f"{found}, but PyTorch's CUDA {cuda} build needs driver {build.oldest_driver} or "
            f"newer. {f'Run {install}' if install else 'Update the driver'}"
        )
    said = f" ({complaint})" if complaint else ""
    return f"{found}, but PyTorch cannot use it{said}. Check CUDA_VISIBLE_DEVICES and the driver"


def _install_command(driver: int) -> str | None:
    """Of the newest build that fits the driver and the card."""
    capability = re.fullmatch(r"\d+\.\d", _query("compute_cap"))  # old drivers do not tell
    for build in BUILDS.values():
        has_kernels = (
            not capability or build.oldest_card <= float(capability[0]) <= build.newest_card
        )
        if has_kernels and driver >= build.oldest_driver:
            index = f"https://download.pytorch.org/whl/{build.name}"
            return f"`pip install --force-reinstall torch torchvision --index-url {index}`"
    return None


def _query(fields: str) -> str:
    """The first card's answer, or the program's complaint. Empty if it is not installed."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        printed = subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return printed.strip().partition("\n")[0]


def _has_card_on_bus() -> bool:
    return any(
        vendor.read_text().startswith(NVIDIA)
        and vendor.with_name("class").read_text().startswith(DISPLAY_CONTROLLER)
        for vendor in PCI_DEVICES.glob("*/vendor")
    )
