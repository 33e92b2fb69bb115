# Three clinics have 480 patients, with holes in 11 features. Two of them lack one feature altogether.
# No patient's id or row leaves its clinic. clinics/simulate.py wrote the files.
data:
  operator: table
  files:
    oslo: clinics/oslo.csv
    bergen: clinics/bergen.csv
    trondheim: clinics/trondheim.csv
network:
  topology: ../topologies/three_sites.yaml
