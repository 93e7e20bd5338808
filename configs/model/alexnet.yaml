_target_: torchvision.models.alexnet
weights: imagenet # imagenet, a .pth or .safetensors file, or none
# The last layer to leave as it is: conv1 ... conv5, fc6, fc7, features, all_but_last or none.
freeze: ${if_scan:features,none}
