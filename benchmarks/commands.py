"""Times every command and its Python call as a whole process, from an empty cache, on a small
generated input and on one 10 times larger."""

import os
import shutil
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from against_peers import timed
from scans import write_volumes

from gepoc.cli.tables import markdown_table
from gepoc.data.demo import write_cohort

# A small network, so that the table shows the commands' own cost.
MODEL = "model=small_cnn data.size=64 train.epochs=1 stopping=none"
COMMANDS = {
    "`--help`": "--help",
    "`inspect`": "inspect data.root=data",
    "`inspect`, volumes with masks": "inspect data.root=volumes data.masks=masks",
    "`convert`": "convert data.root=data output_dir=png",
    "`train`": f"train data.root=data {MODEL} output_dir=run",
    "`train`, by scan and AUC": f"train data.root=volumes data.sample=scan metric=auc {MODEL}",
    "`race` of four": f"race data.root=data {MODEL} output_dir=race cv.folds=5 "
    "train.learning_rate=1e-5,1e-4,1e-3,1e-2",
    "`compare`": "compare race",
    "`report`": "report run",
    "`export --bundle`": "export run --bundle model.gepoc",
    "`predict`": "predict model.gepoc other",
    "`evaluate`": "evaluate run data.root=other",
    "`status`": "status race",
    "`prune`": "prune race --yes",
    "`estimate`": "estimate 84/100 79/100 81/100 77/100",
    "`replay`": "replay folds.csv",
}
HAVE_A_CALL = ("inspect", "train", "race", "compare", "predict")


def write_inputs(scale):
    write_cohort(Path("data"), patients=40 * scale, slices=3, seed=11)
    write_cohort(Path("other"), patients=10 * scale, slices=3, seed=12)
    write_volumes(Path("volumes"), 20 * scale)
    Path("masks").mkdir()
    for path in Path("volumes").glob("*/*.nii.gz"):
        mask = np.zeros((volume := nibabel.load(path)).shape, np.uint8)
        mask[20:30, 20:30, 10:13] = path.parent.name == "yes"
        nibabel.Nifti1Image(mask, volume.affine).to_filename(Path("masks", path.name))
    correct = np.random.default_rng(scale).binomial(100, 0.8, (100 * scale, 10))
    rows = [f"{number},{fold},{k},100\n" for (number, fold), k in np.ndenumerate(correct)]
    Path("folds.csv").write_text("".join(["run,fold,correct,total\n", *rows]))


def cold(*arguments):
    shutil.rmtree(os.environ["GEPOC_CACHE"], ignore_errors=True)
    return f"{timed(arguments)[0]:.1f} s"


def as_call(name, *arguments):
    """With an output folder of its own, or it would find the command's work done."""
    if name in ("train", "race"):
        arguments = [each for each in arguments if not each.startswith("output_dir")]
        arguments.append(f"output_dir={tempfile.mkdtemp(dir='.')}")
    return f"import gepoc; gepoc.{name}(*{arguments!r})"


if __name__ == "__main__":
    rows = {title: {"Command": title} for title in COMMANDS}
    for size, scale in (("small", 1), ("10x", 10)):
        with tempfile.TemporaryDirectory() as temporary:
            os.chdir(temporary)
            os.environ["GEPOC_CACHE"] = f"{temporary}/cache"
            write_inputs(scale)
            for title, command in COMMANDS.items():
                words = command.split()
                rows[title][size.capitalize()] = cold("-m", "gepoc", *words)
                rows[title][f"Python, {size}"] = (
                    cold("-c", as_call(*words)) if words[0] in HAVE_A_CALL else "-"
                )
    print(markdown_table(list(rows.values())))
