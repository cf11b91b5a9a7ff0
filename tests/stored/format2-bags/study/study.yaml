format: 2
design: holdout
classes:
- abnormal
- normal
positive: abnormal
fingerprint: 0276a711241cee3701bba67a331db6e2
datasets:
  '':
    source: /data/manifest.csv
    root: /data
    grouped_by: patient
    bag_column: slide
    test_only: false
    given_split: false
settings:
  data:
    path: /data/manifest.csv
    label: label
    bag: slide
    image_label: null
    group: null
    group_pattern: null
    exact_ids: false
    classes: null
    positive: null
    grades: []
    aggregate: auto
    exclude: []
    image_size: 32
    equalize: none
  datasets: {}
  model:
    name: tiny
    weights: pretrained
    head: pooled
    dropout: 0.0
    gabor: false
    freeze: none
    pooling: auto
  train:
    epochs: 12
    batch_size: 4
    bag_size: null
    optimizer: adamw
    learning_rate: 0.003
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
    repeats: 1
    validation: 0.25
    test: 0.3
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
      equalize: none
    model:
      name: tiny
      weights: pretrained
      head: pooled
      dropout: 0.0
      gabor: false
      freeze: none
      pooling: auto
    train:
      epochs: 12
      batch_size: 4
      bag_size: null
      optimizer: adamw
      learning_rate: 0.003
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
weights: {}
feature_width: null
calibrated: true
notes:
- Rows with the same 'slide' form one bag.
- Each bag's label is in the column 'slide_label'.
- "Images are grouped by the column 'patient': no patient is split between parts."
- The positive class is 'abnormal'.
- The validation part holds 20% of all the slides.
runs:
- started: '2027-01-02T08:24:30+00:00'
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
    bag: null
    image_label: null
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
    pooling: auto
  train:
    epochs: 20
    batch_size: 32
    bag_size: null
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
