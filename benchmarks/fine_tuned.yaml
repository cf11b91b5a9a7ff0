# For cells_against_grid.py: the whole network learns, in as few epochs as two cores can afford.
train: {epochs: 6, batch_size: 16, augment: {rotate: 180, flip: both, shift: 0.1}}
