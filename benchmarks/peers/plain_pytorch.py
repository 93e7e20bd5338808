"""A Dataset, DataLoaders and a training loop, in the manner of torchvision's tutorial."""

import copy
import math
import os
from functools import partial

import torch
from PIL import Image
from recipe import MEAN, STD, run_peer
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

# The tutorial's four, if there are cores to spare: on two, workers only slow training down.
WORKERS = max(0, min(4, os.cpu_count() - 2))


class Slices(Dataset):
    def __init__(self, recipe, rows, augment):
        self.recipe, self.rows = recipe, rows
        steps = [v2.ToImage(), v2.Resize((recipe.size,) * 2), v2.ToDtype(torch.float32, scale=True)]
        if augment:
            limits = recipe.train["augmentation"]
            zoom = (1 - limits["zoom"], 1 + limits["zoom"])
            shift = (limits["shift"],) * 2
            steps += [v2.RandomAffine(limits["rotate"], shift, zoom, interpolation=Image.BILINEAR)]
        self.transform = v2.Compose([*steps, v2.RGB(), v2.Normalize(MEAN, STD)])

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        recipe, row = self.recipe, self.rows[index]
        return self.transform(recipe.read(recipe.paths[row])), recipe.labels[row]


def fit(recipe, training, validation, test):
    device = recipe.device
    model, criterion = recipe.model().to(device), recipe.loss(training).to(device)
    optimiser = recipe.optimiser(model)

    def one_pass(rows, learn):
        slices = Slices(recipe, rows, learn and recipe.train["augment"])
        loader = DataLoader(slices, recipe.train["batch_size"], learn, num_workers=WORKERS)
        model.train(learn)
        total_loss = correct = 0
        for images, labels in loader:
            images, labels = images.to(device), labels.to(device)
            with torch.set_grad_enabled(learn):
                logits = model(images)
                loss = criterion(logits, labels)
            if learn:
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            total_loss += loss.item() * len(labels)
            correct += (logits.argmax(1) == labels).sum().item()
        return total_loss / len(rows), correct / len(rows)

    best_loss, best_epoch, best_state = math.inf, 0, model.state_dict()
    for epoch in range(1, recipe.train["epochs"] + 1):
        one_pass(training, learn=True)
        loss, _ = one_pass(validation, learn=False)
        if loss < best_loss:
            best_loss, best_epoch, best_state = loss, epoch, copy.deepcopy(model.state_dict())
        if epoch - best_epoch == recipe.train["patience"]:
            break
    model.load_state_dict(best_state)
    return one_pass(test, learn=False)[1], epoch


if __name__ == "__main__":
    run_peer(lambda recipe: ("float32", partial(fit, recipe)))
