# Contrast or none in 100 chest CT slices. data/README.md says where to get them.
defaults:
  - default
  - _self_

name: tcga_contrast
# Give data.root on the command line.
labels: ${data.root}/overview.csv
columns:
  label: Contrast
path_template: "dicom_dir/{dicom_name}"
rename: { "True": contrast, "False": no_contrast }
positive: contrast
