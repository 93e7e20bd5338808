"""A loop as PyTorch's tuning guide would have it.

The slices are read once and stay on the device, where whole batches are augmented. The host waits
for the device once an epoch.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from recipe import run_peer
from torch.nn.functional import affine_grid, grid_sample
from torchvision.transforms import v2
from tuning import Tuned

_SLICES = {}  # a grid or a sweep reads each file once


def load(recipe):
    steps = [v2.ToImage(), v2.Resize((recipe.size,) * 2), v2.ToDtype(torch.float32, scale=True)]
    known, transform = _SLICES.setdefault((recipe.size, recipe.window), {}), v2.Compose(steps)
    missing = [path for path in recipe.paths if path not in known]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        images = pool.map(lambda path: transform(recipe.read(path)), missing)
        known.update(zip(missing, images, strict=True))
    return torch.stack([known[path] for path in recipe.paths]).to(recipe.device)


def augmented(images, limits):
    turn, zoom, right, down = 2 * torch.rand(4, len(images), device=images.device) - 1
    angle, scale = turn * math.radians(limits["rotate"]), 1 + zoom * limits["zoom"]
    cos, sin, shift = angle.cos() / scale, angle.sin() / scale, 2 * limits["shift"]
    matrices = torch.stack([cos, -sin, right * shift, sin, cos, down * shift], 1).view(-1, 2, 3)
    grid = affine_grid(matrices, images.shape, align_corners=False)
    return grid_sample(images, grid, align_corners=False)


def prepare(recipe, compile=False):
    tuned, images = Tuned(recipe, compile), load(recipe)
    inputs = tuned.features(images) if tuned.from_features else images
    labels = torch.tensor(recipe.labels, device=recipe.device)
    return tuned.precision, partial(fit, tuned, inputs, labels)


def fit(tuned, inputs, labels, *rows):
    recipe, settings = tuned.recipe, tuned.recipe.train
    criterion, optimiser = recipe.loss(rows[0]).to(recipe.device), tuned.start_fold()
    scaler = torch.amp.GradScaler(recipe.device, enabled=tuned.precision == "float16")
    training, validation, test = (torch.tensor(each, device=recipe.device) for each in rows)

    @torch.inference_mode()
    def logits(chosen):
        tuned.model.eval()
        with tuned.autocast():
            batches = chosen.split(2 * settings["batch_size"])
            # A copy each, since a CUDA graph writes its output to one place.
            return torch.cat([tuned.logits(inputs[each]).float().clone() for each in batches])

    best_loss, best_epoch = math.inf, 0
    for epoch in range(1, settings["epochs"] + 1):
        tuned.model.train()
        order = torch.randperm(len(training), device=recipe.device)
        for batch in training[order].split(settings["batch_size"]):
            given = inputs[batch]
            if settings["augment"]:
                given = augmented(given, settings["augmentation"])
            with tuned.autocast():
                loss = criterion(tuned.logits(given), labels[batch])
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()
        if (loss := criterion(logits(validation), labels[validation]).item()) < best_loss:
            best_loss, best_epoch = loss, epoch
            tuned.keep_as_best()
        if epoch - best_epoch == settings["patience"]:
            break
    if 0 < best_epoch < epoch:
        tuned.restore_best()
    return (logits(test).argmax(1) == labels[test]).float().mean().item(), epoch


if __name__ == "__main__":
    run_peer(prepare)
