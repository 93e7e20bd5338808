"""Picks the device: the CPU or a card, and which card."""

import itertools
import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from gepoc.errors import GepocError
from gepoc.training import driver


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
    device = choose_device(name)
    if device.type == "cpu":
        yield device
        return
    # A run holds the first free seat, and each card's first comes before any card's second. Locks
    # end with their process, and the temporary folder is the machine's own, as its cards are.
    seats = Path(tempfile.gettempdir(), f"gepoc-cards-{getattr(os, 'getuid', str)()}")
    cards = [device.index] if ":" in name else range(torch.cuda.device_count())
    for seat, card in ((seat, card) for seat in itertools.count() for card in cards):
        # By UUID, as processes may see different cards under one number.
        path = seats / f"{torch.cuda.get_device_properties(card).uuid}-{seat}.lock"
        try:
            held = FileLock(path, blocking=False, thread_local=False).acquire()
        except Timeout:
            continue
        with held:
            yield torch.device("cuda", card)
        return


def describe_device(device: torch.device) -> str:
    if device.type == "cpu":
        instructions = torch.backends.cpu.get_cpu_capability()
        return f"the CPU ({instructions}, {torch.get_num_threads()} threads)"
    card = torch.cuda.get_device_properties(device)
    return (
        f"{device}, {card.name}, {card.total_memory / 1e9:.0f} GB, capability {card.major}."
        f"{card.minor}, CUDA {torch.version.cuda}, driver {driver.version()}"
    )


def _usable_cards() -> int:
    """Raises if there is a card, and PyTorch cannot use it."""
    with warnings.catch_warnings(record=True, action="always") as complaints:
        if torch.cuda.is_available():
            return torch.cuda.device_count()
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    said = str(complaints[0].message).partition("\n")[0] if complaints else None
    if not hidden and (cause := driver.why_unusable(torch.version.cuda, said)):
        raise GepocError(f"{cause}. To use the CPU instead, set the device to cpu")
    return 0
