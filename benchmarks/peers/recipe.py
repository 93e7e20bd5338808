"""What the peers share: the splits, recipe and starting weights of a gepoc run.

Usage of any peer: python PEER.py OUTPUT.json RUN [RUN ...] [--all-folds]. None imports gepoc.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pydicom
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file
from torch import nn

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Model(nn.Sequential):
    """Its frozen layers, which stay in evaluation mode, and then the trained ones."""

    def train(self, mode=True):
        super().train(mode)
        self[0].eval()
        return self


class Recipe:
    def __init__(self, run):
        stored = json.loads((run / "run.json").read_text())
        self.config, self.train = stored["config"], stored["config"]["train"]
        self.classes, self.frozen = stored["cohort"]["classes"], stored["weights"]["frozen"]
        self.folds = [f["fold"] for f in json.loads((run / "results.json").read_text())["folds"]]
        data, flips = self.config["data"], self.train["augmentation"]["flip"]
        if (
            data["sample"] == "scan"
            or data["context"]
            or self.train["tested_epoch"] != "best"
            or flips
        ):
            raise SystemExit("the peers train on single unflipped slices, and test the best epoch")
        self.size = self.config["data"]["size"]
        ((level, width),) = self.config["data"]["window"]
        self.window = (level - width / 2, level + width / 2)
        slices = stored["cohort"]["slices"]
        self.paths = [str(Path(stored["cohort"]["root"], path)) for path in slices["path"]]
        self.labels = np.array(list(map(self.classes.index, stored["cohort"]["samples"]["label"])))
        self.parts = np.array(stored["cohort"]["parts"])
        self.is_dicom = slices["units"][0] == "hounsfield"
        self.cuda = self.config["device"] != "cpu" and torch.cuda.is_available()
        self.device = self.config["device"].replace("auto", "cuda") if self.cuda else "cpu"

    def rows(self, fold):
        """Training, validation and test rows."""
        test = self.parts == fold
        validation = self.parts == (fold + 1) % self.config["cv"]["folds"]
        training = ~test & ~validation & (self.parts >= 0)
        return [np.flatnonzero(chosen).tolist() for chosen in (training, validation, test)]

    def read(self, path):
        if not self.is_dicom:
            return Image.open(path).convert("L")
        dicom, (low, high) = pydicom.dcmread(path), self.window
        hu = pydicom.pixels.apply_modality_lut(dicom.pixel_array, dicom)
        return ((hu - low) / (high - low)).clip(0, 1).astype("float32")

    def model(self):
        settings = self.config["model"]
        if settings["_target_"] == "torchvision.models.alexnet":
            model = self._alexnet(settings["weights"])
        elif settings["_target_"].endswith("timm_backbone"):
            model = self._timm(settings["name"], settings["weights"])
        else:
            raise SystemExit("the peers train model=alexnet and model=timm only")
        model[0].requires_grad_(False)
        return model

    def _alexnet(self, weights):
        whole = torchvision.models.alexnet(weights="DEFAULT" if weights == "imagenet" else None)
        whole.classifier[6] = nn.Linear(4096, len(self.classes))
        if weights not in ("imagenet", "none"):
            whole.load_state_dict(load_file(weights), strict=False)
        layers = nn.Sequential(*whole.features, whole.avgpool, nn.Flatten(), *whole.classifier)
        frozen = [whole.get_submodule(name) for name in self.frozen]
        cut = next(n for n, one in enumerate(layers) if one.state_dict() and one not in frozen)
        cut -= isinstance(layers[cut - 1], nn.Dropout)  # it belongs to the layer after it
        return Model(layers[:cut], layers[cut:])

    def _timm(self, name, weights):
        import timm

        source = {} if weights in ("imagenet", "none") else {"file": weights}
        classes = 0 if self.frozen else len(self.classes)
        whole = timm.create_model(
            name, weights != "none", pretrained_cfg_overlay=source, num_classes=classes
        )
        if not self.frozen:
            return Model(nn.Sequential(), whole)
        return Model(whole, nn.Linear(whole.head_hidden_size, len(self.classes)))

    def loss(self, training):
        counts = np.bincount(self.labels[training])
        weights = torch.tensor(counts.mean() / counts, dtype=torch.float32)
        return nn.CrossEntropyLoss(weights if self.train["balance_classes"] else None)

    def optimiser(self, model, **options):
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        rate, decay = self.train["learning_rate"], self.train["weight_decay"]
        return torch.optim.Adam(trained, rate, weight_decay=decay, **options)


def run_peer(prepare):
    """`prepare(recipe)` returns the precision, and a function from a fold's rows to its accuracy
    and its number of epochs. The output is shaped like the folds of results.json, by run."""
    parser = argparse.ArgumentParser()
    parser.add_argument("output", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--all-folds", action="store_true", help="also those that gepoc skipped")
    args, runs = parser.parse_args(), {}
    for run in args.runs:
        recipe, folds = Recipe(run), runs.setdefault(run.name, [])
        torch.manual_seed(recipe.config["seed"])
        torch.set_num_threads(recipe.config["compute"]["threads"] or torch.get_num_threads())
        precision, fit = prepare(recipe)
        for fold in range(recipe.config["cv"]["folds"]) if args.all_folds else recipe.folds:
            began = time.perf_counter()
            accuracy, epochs = fit(*recipe.rows(fold))
            seconds = time.perf_counter() - began
            folds.append(
                {"accuracy": accuracy, "epochs": epochs, "seconds": seconds, "precision": precision}
            )
    args.output.write_text(json.dumps(runs))
