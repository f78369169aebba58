# Every field of the first release's jobs, which later ones must still read.
- version: 1
  kind: train
  name: prices
  data: rows.csv
  out: model.json
  params: {eta: 0.1}
  workers: 2
  format: csv
  header: true
  delimiter: ";"
  encoding: cp1252
  decimal_comma: true
  date_format: "%d.%m.%Y"
  missing: ["-999"]
  label: price
  rounds: 7
  valid: later.csv
  early_stopping_rounds: 3
  weight: w
  query: q
  ignore: [key]
  categorical: [zip]
  drop_unlabelled: true
  checkpoint_dir: run
- {data: rows.csv, valid_fraction: 0.2}
- {kind: predict, model: model.json, data: rows.csv, id: [key], ignore: ["0"], output: margin}
