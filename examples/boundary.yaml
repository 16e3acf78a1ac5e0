# A rule for the traffic in boundary.csv, where a client sends three requests a second around the start of a minute:
#   penstock replay examples/boundary.yaml examples/boundary.csv --compare --html report.html
rules:
  - name: orders
    algorithm: fixed-window
    rate: 30/min
