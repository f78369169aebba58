# python examples/save_flights.py && gpuhist train examples/job.yaml
# Relative paths count from this file's folder.
name: late arrivals
data: data/train
valid: data/valid
label: late
rounds: 300
early_stopping_rounds: 20
params:
  objective: binary:logistic
  eval_metric: auc
  eta: 0.1
  max_depth: 6
out: data/model.json
