"""MONAI's fast training guide under a Lightning Trainer without its extras.

A CacheDataset on the device serves all folds and candidates, through a ThreadDataLoader and without
metadata. The best weights stay in memory, where Lightning's checkpoint would write them to disk.
"""

import math
from functools import cache, partial

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping
from monai import transforms as T
from monai.data import CacheDataset, Dataset, ThreadDataLoader, set_track_meta
from recipe import run_peer
from torch.utils.data import Subset
from tuning import Tuned

PRECISIONS = {"float32": "32-true", "bfloat16": "bf16-mixed", "float16": "16-mixed"}


class Classifier(lightning.LightningModule):
    def __init__(self, tuned, training):
        super().__init__()
        self.tuned, self.model = tuned, tuned.model.train()
        self.criterion, self.best_loss = tuned.recipe.loss(training), math.inf

    def training_step(self, batch):
        return self.criterion(self.tuned.logits(batch["image"]), batch["label"])

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch), batch_size=len(batch["label"]))

    def on_validation_end(self):
        if (loss := self.trainer.callback_metrics["loss"].item()) < self.best_loss:
            self.best_loss = loss
            self.tuned.keep_as_best()

    def test_step(self, batch):
        right = self.tuned.logits(batch["image"]).argmax(1) == batch["label"]
        self.log("accuracy", right.float().mean(), batch_size=len(right))

    def configure_optimizers(self):
        return self.tuned.start_fold()

    def cpu(self):
        """Lightning would move the network off the device after each stage."""
        return self


@cache
def load(paths, is_dicom, window, size, device):
    set_track_meta(True)
    if is_dicom:
        read = T.LoadImage("PydicomReader", ensure_channel_first=True, swap_ij=False)
    else:
        read = T.LoadImage("PILReader", ensure_channel_first=True, reverse_indexing=False)
    fixed = [
        read,
        T.Lambda(lambda image: image[:1]),
        T.ScaleIntensityRange(*(window if is_dicom else (0, 255)), 0, 1, True),
        T.Resize((size,) * 2),
        T.EnsureType(device=device, track_meta=False),
    ]
    cached = CacheDataset(paths, T.Compose(fixed), num_workers=None, copy_cache=False)
    set_track_meta(False)
    return torch.stack([cached[row] for row in range(len(paths))])


def prepare(recipe):
    tuned = Tuned(recipe)
    images = load(tuple(recipe.paths), recipe.is_dicom, recipe.window, recipe.size, recipe.device)
    inputs = tuned.features(images) if tuned.from_features else images
    items = [{"image": x, "label": int(y)} for x, y in zip(inputs, recipe.labels, strict=True)]
    return tuned.precision, partial(fit, tuned, items)


def fit(tuned, items, training, validation, test):
    recipe, settings = tuned.recipe, tuned.recipe.train
    limits = settings["augmentation"]
    augment = T.RandAffined(
        "image",
        (recipe.size,) * 2,
        prob=1,
        rotate_range=math.radians(limits["rotate"]),
        translate_range=(limits["shift"] * recipe.size,) * 2,
        scale_range=(limits["zoom"],) * 2,
        padding_mode="zeros",
        cache_grid=True,
        device=torch.device(recipe.device),
    )

    def loader(rows, learn=False):
        data = Dataset(Subset(items, rows), augment if learn and settings["augment"] else None)
        size = settings["batch_size"] * (1 if learn else 2)
        return ThreadDataLoader(data, batch_size=size, shuffle=learn)

    trainer = lightning.Trainer(
        accelerator="cuda" if recipe.cuda else "cpu",
        devices=[torch.device(recipe.device).index or 0] if recipe.cuda else 1,
        precision=PRECISIONS[tuned.precision],
        max_epochs=settings["epochs"],
        callbacks=[EarlyStopping("loss", patience=settings["patience"] or settings["epochs"])],
        logger=False,
        num_sanity_val_steps=0,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    classifier = Classifier(tuned, training)
    trainer.fit(classifier, loader(training, True), loader(validation))
    epochs = trainer.current_epoch
    if classifier.best_loss < math.inf:
        tuned.restore_best()
    (figures,) = trainer.test(classifier, loader(test), verbose=False)
    return figures["accuracy"], epochs


if __name__ == "__main__":
    run_peer(prepare)
