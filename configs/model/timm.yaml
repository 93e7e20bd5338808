_target_: gepoc.models.backbones.timm_backbone
name: resnet18.a1_in1k
weights: imagenet # timm's pretrained weights for this name, a file, or none
freeze: ${if_scan:features,none} # none or features
