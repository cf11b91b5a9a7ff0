data: {path: data/manifest.csv, bag: auto, positive: tumour}
train: {epochs: 12, batch_size: 4, learning_rate: 0.01}
split: {repeats: 1, test: 0.3, validation: 0.25}
