_target_: torchvision.models.alexnet
weights: imagenet # imagenet, a .pth or .safetensors file, or none
freeze: none # the last layer to leave as it is: conv1 ... conv5, fc6, fc7, features, all_but_last
