# G-EPOC, unless a column decides the folds: sites are no random sample of one another.
defaults:
  - gepoc
  - _self_

method: ${if_own_parts:none,gepoc}
