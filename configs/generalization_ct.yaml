# Horry et al. (2021): do equalisation and a Gabor layer help a CT model at another hospital?
# Run it with `tfcyto external`. Paths are from the current folder; change them with such as
# --set datasets.site_a.path=PATH, or copy this file and name your own data sets.

datasets:
  site_a:
    path: site_a/manifest.csv
    # Each set may spell its labels in its own way:
    # classes: {negative: [non-COVID], positive: [COVID]}
  site_b:
    path: site_b/manifest.csv
  # site_c:
  #   path: site_c/manifest.csv
  #   test_only: true

data:
  image_size: 224

model:
  name: densenet121

train:
  epochs: 100  # ours: early stopping ends a fit long before
  patience: 3
  batch_size: 32
  optimizer: adam
  learning_rate: 1e-5
  schedule: constant
  balance: sampler
  augment: {rotate: 1, flip: horizontal}

split:
  repeats: 3  # the paper has one run
  test: 0.2  # for a set with no split column of its own

compare:
  metric: accuracy

grid:
  data.equalize: [none, histogram, clahe]
  model.gabor: [false, true]
