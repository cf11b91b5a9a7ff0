# Learn from a diagnosis alone, with no label for any cell or tile. All the images of one slide, scan or
# patient form a bag. A pretrained network looks at each image once, and a small model learns from the bags.

data:
  path: tiles/manifest.csv  # from the current folder; or give --data
  bag: auto  # finds slide with slide_label, or patient with patient_label; or name the column
  positive: auto  # with two classes, the finding. auto takes the one that is not healthy, or else the rarer
  image_size: 112

model:
  name: vit_small_dinov2
  freeze: backbone
  pooling: auto  # or mean, topk or attention

train:
  epochs: 20
  batch_size: 8  # bags
  optimizer: adamw
  learning_rate: 0.001
  balance: weights
  augment: none

split:
  folds: 4
  repeats: 5
