format: 2
design: holdout
classes:
- normal
- tumour
positive: tumour
fingerprint: e26cb11120b2e2c614f0b8ec78e73cae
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
    bag: auto
    image_label: null
    group: null
    group_pattern: null
    exact_ids: false
    classes: null
    positive: tumour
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
    epochs: 12
    batch_size: 4
    bag_size: null
    optimizer: adamw
    learning_rate: 0.01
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
  features:
    data:
      image_size: 224
      equalize: none
    model:
      name: features
      weights: none
      head: pooled
      dropout: 0.0
      gabor: false
      freeze: backbone
      pooling: auto
    train:
      epochs: 12
      batch_size: 4
      bag_size: null
      optimizer: adamw
      learning_rate: 0.01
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
        rotate: 0.0
        flip: none
        shift: 0.0
        zoom: 0.0
      precision: float32
weights: {}
feature_width: 8
calibrated: true
notes:
- Rows with the same 'slide' form one bag.
- Each bag's label is in the column 'label'.
- "Images are grouped by the column 'patient': no patient is split between parts."
- The study learns from feature files, with 8 features for each tile. No network
  is downloaded or run, so model.name, data.image_size and train.augment are not
  used.
- Feature files have no pixels. The audit checks only the bags' sizes, and 
  copies are found only if their features are identical.
- The validation part holds 25% of all the slides.
runs:
- started: '2027-01-02T08:24:33+00:00'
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
