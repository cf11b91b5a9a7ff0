# SAM's radius: the grid of Sukegawa et al., and the 0.025 that they used. "Ours" marks what they leave open.
# The best arm's own test score flatters it. Quote the report's score for the arm that validation picks.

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
  repeats: 5
  validation: 0.1

compare:
  metric: auc

grid:
  train.sam_rho: [0.01, 0.02, 0.025, 0.05, 0.1, 0.2, 0.5]
