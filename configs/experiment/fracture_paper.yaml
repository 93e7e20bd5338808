# @package _global_
# doi:10.36922/gtm.8526: a small network from scratch, five folds, then a held-out test set.
defaults:
  - override /model: small_cnn
  - override /stopping: none

cv:
  folds: 5
  holdout: 0.15
data:
  size: 224
train:
  epochs: 10
  patience: null
