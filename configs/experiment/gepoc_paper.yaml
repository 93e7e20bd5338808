# @package _global_
# Noguchi et al. 2021: a sweep over five sizes, ten folds of 8/1/1 by slice.
defaults:
  - override /model: alexnet
  - override /stopping: gepoc

cv:
  folds: 10
  group_by: slice
data:
  size: 227

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.pairs: 124,250,374,500,624
