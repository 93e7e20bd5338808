"""The multirun side of `gepoc train`.

Jobs may run in other processes or on other machines, so each leaves a receipt in the sweep's
folder, from which the launching process makes the summary and its exit status.
"""

import json
import logging
import os
import re
import shutil
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, read_write

from gepoc.cli import log_to_console
from gepoc.config.compose import quoted, short_errors, validate
from gepoc.errors import GepocError
from gepoc.io.files import digest, write_json
from gepoc.store import layout

log = logging.getLogger(__name__)

RUNS = Path("runs")
_started: list[Path] = []


class ChooseFolder(Callback):
    """Named in train.yaml. Unless the user set hydra.sweep.dir, picks one that a rerun finds."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        hydra = config.hydra
        if hydra.sweep.dir == "auto":
            folder = RUNS / f"sweep-{digest(sorted(hydra.overrides.task))[:8]}"
            if not _names_each_job(config) and config.output_dir is not None:
                folder = Path(str(config.output_dir)).expanduser()
            with read_write(hydra):
                hydra.sweep.dir = str(folder)
                # Each job composes its config anew, from these.
                hydra.overrides.hydra.append(f"hydra.sweep.dir={quoted(str(folder))}")
        _started.append(Path(hydra.sweep.dir))


def _names_each_job(composed: DictConfig) -> bool:
    """Whether output_dir is built from other settings, as in `out/${data.pairs}`."""
    unresolved: Any = OmegaConf.to_container(composed, resolve=False)
    return bool(re.search(r"\$\{[\w.]+\}|\$\{hydra:", str(unresolved["output_dir"])))


def run_job(composed: DictConfig, launch: str) -> None:
    log_to_console()
    hydra = HydraConfig.get()
    folder = Path(hydra.sweep.dir)
    path = folder / f".launch-{launch}" / f"{hydra.job.num:06}.json"
    receipt = {"job": f"job {hydra.job.num + 1}", "run": "", "error": ""}
    log.info("\n== Job %d: %s", hydra.job.num + 1, " ".join(hydra.overrides.task))
    try:
        if (folder / layout.MANIFEST).exists():
            raise GepocError(f"{folder} holds a single run. Give the sweep another output_dir")
        with short_errors():
            config = validate(composed)
        parent = RUNS
        if config.output_dir and not _names_each_job(composed):
            parent, config = config.output_dir, config.model_copy(update={"output_dir": None})
        from gepoc.cli.job import train

        train(config, parent, lambda run: receipt.update(run=os.path.relpath(run, folder)))
    except Exception as error:  # whatever it is, the other jobs go on
        log.error("%s", error, exc_info=not isinstance(error, GepocError | OSError))
        receipt["error"] = str(error).partition("\n")[0] or type(error).__name__
    write_json(path, receipt)


def finish(launch: str) -> None:
    """Summarise the sweep, if there was one, and fail if any of its jobs did."""
    if not _started:
        return
    folder = _started.pop()
    pile = folder / f".launch-{launch}"
    receipts = [json.loads(path.read_text()) for path in sorted(pile.glob("*.json"))]
    shutil.rmtree(pile)
    if runs := list(dict.fromkeys(receipt["run"] for receipt in receipts if receipt["run"])):
        from gepoc.report.sweep_report import write_sweep_report

        if len(runs) < sum(bool(receipt["run"]) for receipt in receipts):
            log.warning(
                "some jobs differ in no setting that changes a fold, so they share a run and a "
                "row. To compare stop rules, train with stopping=none and use `gepoc replay`"
            )
        log.info("\n%s", write_sweep_report(folder, [folder / run for run in runs]))
        log.info("Sweep report: %s", folder / layout.REPORT)
    if failures := [f"\n  {r['job']}: {r['error']}" for r in receipts if r["error"]]:
        raise GepocError(f"{len(failures)} of {len(receipts)} jobs failed:{''.join(failures)}")
