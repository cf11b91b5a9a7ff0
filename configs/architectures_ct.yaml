# The 20 arms of Ascencio-Cabral and Reyes-Aldasoro (2022) on chest CT. Run it with `tfcyto train`.
# The paper splits images with no regard to patients; data.group: none does that.

data:
  path: slices/manifest.csv  # from the current folder; or give --data
  image_size: 224

train:
  epochs: 8
  batch_size: 8
  learning_rate: 2e-5
  schedule: constant
  augment: {flip: horizontal}
  weight_decay: null  # 0 for Adam, and 0.01 for AdamW: the paper gives no figure

split:
  repeats: 10
  validation: 0.1
  test: 0.1

compare:
  metric: mcc

grid:
  model.name: [cait_xxs24, densenet121, mobilenetv3_large, resnet50, resnet50r]
  train.balance: [none, weights]
  train.optimizer: [adam, adamw]
