# Haemorrhage or none in 2,501 head CT slices. data/README.md says where to get them.
defaults:
  - default
  - _self_

name: ct_ich
# Give data.root on the command line.
labels: ${data.root}/hemorrhage_diagnosis.csv
columns:
  label: No_Hemorrhage
  patient: PatientNumber
path_template: "Patients_CT/{PatientNumber:0>3}/brain/{SliceNumber}.jpg"
rename: { "0": haemorrhage, "1": no_haemorrhage }
positive: haemorrhage
# The pictures come in this window; none is applied to them.
window: brain
