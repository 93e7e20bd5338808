"""The flags of a Hydra program. Hydra 1.3's own parser does not start on Python 3.14."""

import argparse

import hydra

TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def hydra_flags(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, add_help=False)
    add = parser.add_argument
    add("overrides", nargs="*", help="settings, as key=value or group=option")
    add("--help", "-h", action="store_true", help="list the settings")
    add("--hydra-help", action="store_true", help="list these flags")
    add("--version", action="version", version=f"Hydra {hydra.__version__}", help="Hydra's version")
    add("--run", "-r", action="store_true", help="train one run, which is the default")
    add("--multirun", "-m", action="store_true", help="sweep over values separated by commas")
    add("--config-dir", "-cd", help="a folder of further configs")
    add("--config-path", "-cp", help="a folder of configs to use in place of gepoc's")
    add("--config-name", "-cn", help="the config to start from")
    add("--cfg", "-c", choices=("job", "hydra", "all"), help="print the job, hydra or all settings")
    add("--resolve", action="store_true", help="with --cfg: fill in ${...}")
    add("--package", "-p", help="with --cfg: only this part")
    add("--info", "-i", nargs="?", const="all", choices=TOPICS, help=f"show {', '.join(TOPICS)}")
    add("--shell-completion", "-sc", action="store_true", help="with install=SHELL: tab completion")
    return parser
