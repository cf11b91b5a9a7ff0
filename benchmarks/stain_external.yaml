# The default augmentation for colour images, against the same with no change of stain.
# Give two data sets with --set datasets.NAME.path=...
data: {image_size: 64}
split: {repeats: 1, seed: 7, test: 0.25, validation: 0}
keep_models: none
arms:
  plain: {train.augment.stain: 0}
  default: {}
