"""`gepoc doctor`: check a device before trusting it with a study."""

import argparse
from collections.abc import Sequence

from gepoc.cli.overrides import parse
from gepoc.errors import GepocError


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    _, config = parse(parser, argv)

    from gepoc.training.cards import choose_device, describe_device
    from gepoc.training.device import using_gpu, versions
    from gepoc.training.self_check import check_device

    print(", ".join(f"{name} {version}" for name, version in versions().items()))
    device = choose_device(config.device)
    print(f"Device: {describe_device(device)}")
    print(f"Training {config.model.title} on generated slices\n", flush=True)
    failed = []
    with using_gpu():
        for subject, passed, detail in check_device(config, device):
            print(f"{'ok' if passed else 'FAILED':<7}{subject:<19}{detail}", flush=True)
            failed += [] if passed else [subject]
    if failed:
        raise GepocError(f"do not trust this device. It failed: {'; '.join(failed)}")
    print(
        f"\nAll checks passed{' on the CPU; no GPU was checked' if device.type == 'cpu' else ''}."
    )
