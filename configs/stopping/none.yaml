defaults:
  - gepoc
  - _self_

method: none
max_width: null
