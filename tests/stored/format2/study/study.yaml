format: 2
design: holdout
classes:
- abnormal
- normal
positive: abnormal
fingerprint: 4d394f57ceca9a454cd2b7db0e216e8c
datasets:
  '':
    source: /data/cells/manifest.csv
    root: /data/cells
    grouped_by: patient
    test_only: false
    given_split: false
settings:
  data:
    path: /data/cells/manifest.csv
    label: label
    group: null
    group_pattern: null
    exact_ids: false
    classes: null
    positive: null
    grades: []
    aggregate: auto
    exclude: []
    image_size: 32
    equalize: clahe
  datasets: {}
  model:
    name: tiny
    weights: pretrained
    head: pooled
    dropout: 0.0
    gabor: true
    freeze: none
  train:
    epochs: 6
    batch_size: 8
    optimizer: adamw
    learning_rate: 0.001
    momentum: 0.9
    weight_decay: null
    schedule:
      name: warmup_cosine
      warmup: 0.1
      base: 2.0
      steps:
      - 0.6
      - 0.85
      factor: 0.1
    sam_rho: 0.0
    sam_every: 1
    balance: none
    patience: null
    target_sensitivity: 0.6
    augment:
      rotate: 180.0
      flip: both
      shift: 0.1
      zoom: 0.0
    precision: auto
  split:
    folds: 4
    repeats: 1
    validation: 0.35
    test: 0.25
    column: auto
    seed: 0
  compare:
    metric: auc
    level: image
    baseline: null
  keep_models: first
arms:
  tiny:
    data:
      image_size: 32
      equalize: clahe
    model:
      name: tiny
      weights: pretrained
      head: pooled
      dropout: 0.0
      gabor: true
      freeze: none
    train:
      epochs: 6
      batch_size: 8
      optimizer: adamw
      learning_rate: 0.001
      momentum: 0.9
      weight_decay: null
      schedule:
        name: warmup_cosine
        warmup: 0.1
        base: 2.0
        steps:
        - 0.6
        - 0.85
        factor: 0.1
      sam_rho: 0.0
      sam_every: 1
      balance: none
      patience: null
      target_sensitivity: 0.6
      augment:
        rotate: 180.0
        flip: both
        shift: 0.1
        zoom: 0.0
      precision: auto
weights: {}
calibrated: true
notes:
- "Images are grouped by the column 'patient': no patient is split between parts."
- The positive class is 'abnormal'.
- 'Validation takes whole groups: 33% of all the images.'
runs:
- started: '2027-01-01T07:05:03+00:00'
  device: CPU (2 cores), with TensorFlow
  machine: Linux
  versions:
    tfcyto: 0.1.0
    python: 3.11.7
    keras: 3.16.0
    tensorflow: 2.22.1
    jax: 0.10.2
    numpy: 2.4.6
    opencv-python-headless: 5.1.0.95
    pillow: 13.0.0
    scipy: 1.17.1
    pandas: 3.1.2
defaults:
  data:
    path: null
    label: label
    group: null
    group_pattern: null
    exact_ids: false
    classes: null
    positive: null
    grades: []
    aggregate: auto
    exclude: []
    image_size: 224
    equalize: none
  datasets: {}
  model:
    name: mobilenetv3_large
    weights: pretrained
    head: pooled
    dropout: 0.0
    gabor: false
    freeze: none
  train:
    epochs: 20
    batch_size: 32
    optimizer: adamw
    learning_rate: 0.001
    momentum: 0.9
    weight_decay: null
    schedule:
      name: warmup_cosine
      warmup: 0.1
      base: 2.0
      steps:
      - 0.6
      - 0.85
      factor: 0.1
    sam_rho: 0.0
    sam_every: 1
    balance: none
    patience: null
    target_sensitivity: null
    augment:
      rotate: 180.0
      flip: both
      shift: 0.1
      zoom: 0.0
    precision: auto
  split:
    folds: 4
    repeats: 5
    validation: 0.1
    test: null
    column: auto
    seed: 0
  compare:
    metric: auc
    level: image
    baseline: null
  keep_models: first
