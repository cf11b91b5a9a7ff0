# The default augmentation against the recipe for other laboratories, on seeds that stain_search.py did not use.
# Give two data sets with --set datasets.NAME.path=...
data: {image_size: 64}
split: {repeats: 1, seed: 7, test: 0.25, validation: 0}
keep_models: none
arms:
  default: {}
  stain: {train.augment.stain: 1, train.augment.zoom: 0.4}
