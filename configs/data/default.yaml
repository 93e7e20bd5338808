# Every data setting. docs/data.md explains them with examples.
name: cohort # shown in reports
root: null # the folder of images; null runs the synthetic demo
labels: null # a CSV or .xlsx table; null takes the classes from the folders in root

# The table's column for each role. null finds it by its usual names; none means no column.
columns:
  label: null
  path: null # a file or a folder, relative to root
  uid: null # SOPInstanceUID
  series: null # SeriesInstanceUID
  study: null # StudyInstanceUID or accession number
  patient: null
  slices: null # instance numbers, such as 40-52
  first: null # or the range in two columns
  last: null
path_template: null # builds the path from columns, such as "{patient}/{slice:0>3}.png"
comma_means: null # what "31, 43" is: a range, or a list; null only where the table makes it evident
outside_range: null # the class of slices outside a row's range; null leaves them out

# Masks as labels. docs/volumes.md explains them.
masks: null # a folder of masks, or a pattern such as *_mask.nii.gz; . is all of them in root
segments: null # the values or names that mark the finding, or all; null only if there is one
mask_area: 0 # a slice is positive if more mm² than this are marked
unmasked: null # a scan without a mask: negative or skip; null is an error

patient_folder: null # the folder that names the patient: 1 is just below root, -1 holds the file
check_patients: true # false trusts PatientIDs that look like an anonymiser's
rename: null # label -> class name, such as {0: healthy, 1: appendicitis}; null leaves a label out
positive: null # the class that sensitivity refers to; null only where the names make it evident
plane: axial # axial, coronal, sagittal or any; slices in other planes are left out
sample: ${if_demo:slice,null} # what is classified: a slice, or a whole scan; null: a slice
context: 0 # N feeds each slice with those N positions below and above it, as three channels
pairs: null # samples to draw from each class; null uses them all

picture_offset: null # the value of 0 HU in pictures that hold CT values; null if they are windowed
check_values: true # false lets in values that do not look like HU, or have no contrast
window: 40/400 # LEVEL/WIDTH in HU or a preset; or a list of three, as channels
size: ${if_scan:224,227} # a frozen encoder does best at the size that it was pretrained on
