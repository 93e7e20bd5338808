# @package _global_
# A study of whole synthetic scans, in which appendicitis shows on 3 of 16 slices.
data:
  sample: scan
model:
  pool: attention
