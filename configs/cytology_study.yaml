# The four arms of Sukegawa et al. on oral cytology: SGD or SAM, at a constant rate or with the schedule.
# Its 480 fits of 300 epochs need a GPU: --time estimates them. "Ours" marks what the paper leaves open.

data:
  path: tiles/manifest.csv  # from the current folder; or give --data
  # The paper's two classes, if your labels are Papanicolaou classes:
  # classes:
  #   negative: [I, II]
  #   positive: [III, IV, V]
  image_size: 256

model:
  name: vgg16
  weights: pretrained
  head: pooled  # or classic: the three dense layers, which make each model nine times larger

train:
  epochs: 300
  batch_size: 32
  optimizer: sgd
  momentum: 0.9  # ours
  weight_decay: 0.0005  # ours
  augment: {rotate: 180, flip: both, shift: 0.1}  # the ranges are ours
  learning_rate: 0.01
  schedule: {name: warmup_step, warmup: 0.1, base: 2, steps: [0.6, 0.85], factor: 0.1}  # the numbers are ours

split:
  folds: 4
  repeats: 30
  validation: 0.1

compare:
  metric: auc

arms:
  sgd:
    train: {sam_rho: 0, learning_rate: 0.001, schedule: constant}
  sgd_scheduled:
    train: {sam_rho: 0}
  sam:
    train: {sam_rho: 0.025, learning_rate: 0.001, schedule: constant}
  sam_scheduled:
    train: {sam_rho: 0.025}
