"""Picks the device: which card, and whether a card that is there can be used."""

import getpass
import itertools
import os
import re
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from gepoc.errors import GepocError

# The oldest NVIDIA driver for each major version of CUDA, and a PyTorch build of that version.
BUILDS = {13: (580, "cu130"), 12: (525, "cu126")}
LISTED_CARD = re.compile(r"(.+), ((\d+)\.[\d.]+)$", re.MULTILINE)


def choose_device(name: str) -> torch.device:
    """`auto` and `cuda` give the first card. `auto` gives the CPU only where there is none."""
    name = name.lower()
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise GepocError(f"device={name}: choose auto, cpu, cuda or cuda:N")
    if name == "cpu":
        return torch.device("cpu")
    cards = _usable_cards()
    if name == "auto" and not cards:
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= cards:
        raise GepocError(
            f"device={name}, but PyTorch sees {cards or 'no'} CUDA GPU(s). "
            "Check the driver with nvidia-smi, or use device=cpu"
        )
    return torch.device("cuda", index)


def card_count(name: str) -> int:
    """How many cards this setting leaves the choice of."""
    if choose_device(name).type == "cpu":
        return 0
    return 1 if ":" in name else torch.cuda.device_count()


@contextmanager
def claim_device(name: str) -> Iterator[torch.device]:
    """As `choose_device`, but runs that train at the same time spread over the cards."""
    if (cards := card_count(name)) < 2:
        yield choose_device(name)
        return
    # Each run holds the first free place, and places go round the cards. A lock ends with its
    # process, and the temporary folder is the machine's own, as its cards are.
    places = Path(tempfile.gettempdir(), f"gepoc-cards-{getpass.getuser()}")
    for place in itertools.count():
        lock = FileLock(places / f"{place}.lock", blocking=False, thread_local=False)
        with suppress(Timeout):
            lock.acquire()
            break
    try:
        yield torch.device("cuda", place % cards)
    finally:
        lock.release()


def describe_device(device: torch.device) -> str:
    if device.type == "cpu":
        instructions = torch.backends.cpu.get_cpu_capability()
        return f"the CPU ({instructions}, {torch.get_num_threads()} threads)"
    card, listed = torch.cuda.get_device_properties(device), LISTED_CARD.match(_nvidia_smi())
    return (
        f"{device}, {card.name}, {card.total_memory / 1e9:.0f} GB, capability {card.major}."
        f"{card.minor}, CUDA {torch.version.cuda}, driver {listed[2] if listed else 'unknown'}"
    )


def _nvidia_smi() -> str:
    """`name, driver` for each card that the driver sees, or its complaint. Empty without one."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=30).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _usable_cards() -> int:
    """Raises if there is a card, and PyTorch cannot use it."""
    with warnings.catch_warnings(record=True, action="always") as complaints:
        if torch.cuda.is_available():
            return torch.cuda.device_count()
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    if not hidden and (cause := _why_unusable(_nvidia_smi(), [c.message for c in complaints])):
        raise GepocError(f"{cause}. To use the CPU instead, set the device to cpu")
    return 0


def _why_unusable(listed: str, complaints: list[Warning | str]) -> str | None:
    if "mismatch" in listed.lower():
        return "the NVIDIA driver was updated, and the old one is still loaded. Restart the machine"
    if not (card := LISTED_CARD.match(listed)):
        return None
    found, driver = f"this machine has a GPU ({card[1]}, driver {card[2]})", int(card[3])
    fitting = next((build for oldest, build in BUILDS.values() if oldest <= driver), None)
    install = (
        "`pip install --force-reinstall torch torchvision "
        f"--index-url https://download.pytorch.org/whl/{fitting}`"
    )
    if torch.version.cuda is None:
        remedy = f"Run {install}" if fitting else "Update the driver, and install a CUDA build"
        return f"{found}, but this build of PyTorch has no CUDA. {remedy}"
    needed, _ = BUILDS.get(int(torch.version.cuda.partition(".")[0]), (0, ""))
    if driver < needed:
        return (
            f"{found}, but PyTorch's CUDA {torch.version.cuda} build needs driver {needed} or "
            f"newer. Update the driver{f', or run {install}' if fitting else ''}"
        )
    said = f" ({str(complaints[0]).splitlines()[0]})" if complaints else ""
    return f"{found}, but PyTorch cannot use it{said}. Check CUDA_VISIBLE_DEVICES and the driver"
