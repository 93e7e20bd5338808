# Every setting and its default. docs/configuration.md explains them.
# ${if_demo:A,B} is A for the synthetic demo (no data.root) and B for real data.
# ${if_scan:A,B} is A for data.sample=scan, and ${if_frozen:A,B} is A for model.freeze=features.
defaults:
  - _self_
  - data: default
  - model: alexnet
  - stopping: auto
  - executor: local
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
device: auto # auto, cpu, cuda or cuda:N
output_dir: null # null: runs/<name derived from the data and settings>
cache_dir: ${oc.env:GEPOC_CACHE,'~/.cache/gepoc'}
metric: auto # accuracy, balanced_accuracy or auc; auto: accuracy if the classes are balanced
final_model: ensemble # ensemble of the finished folds, or refit on all development data
tracker: none # or tensorboard: live curves in the run's folder

cv:
  folds: 10
  group_by: patient # patient; slice (the paper's split: patients overlap); or a column, such as site
  holdout: 0.0 # share of patients set aside before any fold
  held_out: null # or those whom the label table marks, as COLUMN:VALUE
  part_column: null # a column of the label table that gives each row's part, or test
  seed: null # of the parts, the draw and the fold order; null: the same as seed

model:
  pool: ${if_scan:mean,null} # over a scan's slices: mean, max or attention

train:
  epochs: ${if_scan:${if_frozen:40,10},${if_demo:4,10}}
  batch_size: ${if_scan:${if_frozen:16,4},16}
  slices_per_scan: 16 # of each scan in a step, unless the frozen layers' output is cached
  learning_rate: 1e-4
  weight_decay: 0.0
  tested_epoch: ${if_scan:${if_frozen:last,best},best} # best: by the validation loss
  patience: 3 # epochs without a better validation loss; null runs every epoch
  balance_classes: true # weight the loss by inverse class frequency
  precision: auto # auto, float32, bfloat16 or float16
  augment: ${if_scan:${if_frozen:false,true},true}
  augmentation:
    rotate: 10.0 # degrees
    shift: 0.05 # share of the image's width
    zoom: 0.1
    flip: false # left-right; off because organs have a side

# How the work is done. These may change when a run is resumed.
compute:
  threads: null # null: PyTorch's choice
  deterministic: false # repeatable results on CUDA; the CPU always repeats
  compile: false # torch.compile, with CUDA graphs on a GPU
  checkpoint_seconds: 120

report:
  patient_score: auto # mean or max of a patient's slices; auto: max if findings are on some only
  threshold: null # such as specificity:0.95, sensitivity:0.9, youden or a probability
  images: dicom # which errors the report may show: dicom, all (PNG and JPEG too) or none
  subgroups: null # columns of the label table, such as [site,sex]; null: DICOM's vendor, sex and age

race:
  margin: 0.01 # `gepoc race` drops a candidate that is unlikely to win by more than this

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: auto # one that the same command finds again
    subdir: .
  job:
    name: gepoc
    chdir: false
  help:
    header: |
      usage: gepoc train [-m] [--config-dir DIR] [group=option ...] [key=value ...]

      Cross-validate a classifier. With no overrides, run the synthetic demo.
      The same command again resumes. -m sweeps: -m data.pairs=124,250,374
    footer: Use --hydra-help for Hydra's own options.
