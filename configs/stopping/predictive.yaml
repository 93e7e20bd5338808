defaults:
  - gepoc
  - _self_

method: predictive
max_width: 0.10
