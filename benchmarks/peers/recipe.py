"""What both peers share: the splits, recipe and starting weights of a finished gepoc run.

Usage of either peer: python PEER.py OUTPUT.json RUN [RUN ...]. Neither imports gepoc.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torchvision
from safetensors.torch import load_file

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Recipe:
    def __init__(self, run):
        stored = json.loads((run / "run.json").read_text())
        self.config, self.train = stored["config"], stored["config"]["train"]
        self.classes, self.frozen = stored["cohort"]["classes"], stored["weights"]["frozen"]
        self.folds = [f["fold"] for f in json.loads((run / "results.json").read_text())["folds"]]
        self.size = self.config["data"]["size"]
        ((level, width),) = self.config["data"]["window"]
        self.window = (level - width / 2, level + width / 2)
        slices = stored["cohort"]["slices"]
        self.paths = [str(Path(stored["cohort"]["root"], path)) for path in slices["path"]]
        self.labels = np.array(list(map(self.classes.index, stored["cohort"]["samples"]["label"])))
        self.parts = np.array(stored["cohort"]["parts"])
        self.is_dicom = slices["units"][0] == "hounsfield"
        self.cuda = self.config["device"] != "cpu" and torch.cuda.is_available()

    def rows(self, fold):
        """Training, validation and test rows."""
        test = self.parts == fold
        validation = self.parts == (fold + 1) % self.config["cv"]["folds"]
        training = ~test & ~validation & (self.parts >= 0)
        return [np.flatnonzero(chosen).tolist() for chosen in (training, validation, test)]

    def model(self):
        weights = self.config["model"]["weights"]
        model = torchvision.models.alexnet(weights="DEFAULT" if weights == "imagenet" else None)
        model.classifier[6] = torch.nn.Linear(4096, len(self.classes))
        if weights.endswith(".safetensors"):
            model.load_state_dict(load_file(weights), strict=False)
        for layer in self.frozen:
            model.get_submodule(layer).requires_grad_(False)
        for dropout in (0, 3):
            if f"classifier.{dropout + 1}" in self.frozen:
                model.classifier[dropout] = torch.nn.Identity()
        return model

    def loss(self, training):
        counts = np.bincount(self.labels[training])
        weights = torch.tensor(counts.mean() / counts, dtype=torch.float32)
        return torch.nn.CrossEntropyLoss(weights if self.train["balance_classes"] else None)

    def optimiser(self, model):
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        return torch.optim.Adam(trained, self.train["learning_rate"])


def run_peer(prepare):
    """`prepare(recipe)` returns a function from a fold's rows to (accuracy, epochs)."""
    folds = []
    for run in sys.argv[2:]:
        recipe = Recipe(Path(run))
        torch.manual_seed(recipe.config["seed"])
        fit = prepare(recipe)
        for fold in recipe.folds:
            began = time.perf_counter()
            accuracy, epochs = fit(*recipe.rows(fold))
            seconds = time.perf_counter() - began
            folds.append({"accuracy": accuracy, "epochs": epochs, "seconds": seconds})
    Path(sys.argv[1]).write_text(json.dumps(folds))
