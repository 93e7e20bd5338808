"""MONAI's CacheDataset and ThreadDataLoader under a Lightning Trainer.

The slices are cached once for all folds; on a GPU they are cached there, with mixed precision.
"""

import math
import tempfile
from functools import partial

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from monai import transforms as T
from monai.data import CacheDataset, Dataset, ThreadDataLoader, set_track_meta
from recipe import MEAN, STD, run_peer
from torch.utils.data import Subset


class Classifier(lightning.LightningModule):
    def __init__(self, recipe, training):
        super().__init__()
        self.recipe, self.model, self.criterion = recipe, recipe.model(), recipe.loss(training)

    def training_step(self, batch):
        return self.criterion(self.model(batch["image"]), batch["label"])

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch), batch_size=len(batch["label"]))

    def test_step(self, batch):
        right = self.model(batch["image"]).argmax(1) == batch["label"]
        self.log("accuracy", right.float().mean(), batch_size=len(right))

    def configure_optimizers(self):
        return self.recipe.optimiser(self.model)


def prepare(recipe):
    set_track_meta(True)
    if recipe.is_dicom:
        load = T.LoadImaged("image", "PydicomReader", ensure_channel_first=True, swap_ij=False)
    else:
        load = T.LoadImaged("image", "PILReader", ensure_channel_first=True, reverse_indexing=False)
    fixed = [
        load,
        T.Lambdad("image", lambda image: image[:1]),
        T.ScaleIntensityRanged(
            "image", *(recipe.window if recipe.is_dicom else (0, 255)), 0, 1, True
        ),
        T.Resized("image", (recipe.size,) * 2),
        T.EnsureTyped("image", device="cuda" if recipe.cuda else "cpu", track_meta=False),
    ]
    items = [
        {"image": p, "label": int(c)} for p, c in zip(recipe.paths, recipe.labels, strict=True)
    ]
    cached = CacheDataset(items, T.Compose(fixed), num_workers=None, copy_cache=False)
    set_track_meta(False)
    return partial(fit, recipe, cached)


def fit(recipe, cached, training, validation, test):
    settings, limits = recipe.train, recipe.train["augmentation"]
    augment = T.RandAffined(
        "image",
        (recipe.size,) * 2,
        prob=1,
        rotate_range=math.radians(limits["rotate"]),
        translate_range=(limits["shift"] * recipe.size,) * 2,
        scale_range=(limits["zoom"],) * 2,
        padding_mode="zeros",
        cache_grid=True,
        device=torch.device("cuda" if recipe.cuda else "cpu"),
    )

    def loader(rows, learn=False):
        steps = [augment] if learn and settings["augment"] else []
        steps += [
            T.RepeatChanneld("image", 3),
            T.NormalizeIntensityd("image", MEAN, STD, channel_wise=True),
        ]
        data = Dataset(Subset(cached, rows), T.Compose(steps))
        return ThreadDataLoader(data, batch_size=settings["batch_size"], shuffle=learn)

    with tempfile.TemporaryDirectory() as folder:
        trainer = lightning.Trainer(
            accelerator="cuda" if recipe.cuda else "cpu",
            devices=1,
            precision="16-mixed" if recipe.cuda else "32-true",
            max_epochs=settings["epochs"],
            callbacks=[
                EarlyStopping("loss", patience=settings["patience"] or settings["epochs"]),
                ModelCheckpoint(folder, monitor="loss", save_weights_only=True),
            ],
            logger=False,
            num_sanity_val_steps=0,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(Classifier(recipe, training), loader(training, True), loader(validation))
        epochs = trainer.current_epoch
        (figures,) = trainer.test(dataloaders=loader(test), ckpt_path="best", verbose=False)
    return figures["accuracy"], epochs


if __name__ == "__main__":
    run_peer(prepare)
