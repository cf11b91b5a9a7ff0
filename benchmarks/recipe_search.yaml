# Changes to the default recipe, one at a time. recipe_search.py scores them, on validation parts only.
data: {image_size: 96}
train: {epochs: 12}
split: {repeats: 2, seed: 1, validation: 0.3, column: none}
keep_models: none
arms:
  default: {}
  flips only: {train: {augment: {flip: both}}}
  no shift: {train: {augment: {rotate: 180, flip: both}}}
  rate 0.0003: {train: {learning_rate: 0.0003}}
  rate 0.003: {train: {learning_rate: 0.003}}
  batch 16: {train: {batch_size: 16}}
  class weights: {train: {balance: weights}}
  160 px: {data: {image_size: 160}}
  30 epochs: {train: {epochs: 30}}
  SAM: {train: {sam_rho: 0.05}}
  DINOv2: {model: {name: vit_small_dinov2}, data: {image_size: 98}, train: {epochs: 6, learning_rate: 0.00003}}
