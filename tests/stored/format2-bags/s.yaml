data: {path: data/manifest.csv, bag: slide, image_size: 32}
model: {name: tiny}
train: {epochs: 12, batch_size: 4, learning_rate: 0.003}
split: {repeats: 1, test: 0.3, validation: 0.25}
