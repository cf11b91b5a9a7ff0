# A first answer on a laptop, in minutes. A pretrained network looks at each image once, and only its
# last layer is trained. Training the whole network usually does better: `tfcyto init` writes that study.

data:
  path: tiles/manifest.csv  # from the current folder; or give --data
  image_size: 128

model:
  name: mobilenetv3_large
  freeze: backbone

train:
  epochs: 20
  batch_size: 32
  optimizer: adamw
  learning_rate: 0.001
  augment: none

split:
  folds: 4
  repeats: 5
