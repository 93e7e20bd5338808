_target_: gepoc.models.backbones.small_cnn
weights: none
freeze: none
size: ${data.size}
widths: [16, 32, 64, 128]
dropout: 0.2
