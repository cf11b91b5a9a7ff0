data: {path: cells/manifest.csv, image_size: 32, equalize: clahe}
model: {name: tiny, gabor: true}
train: {epochs: 6, batch_size: 8, target_sensitivity: 0.6}
split: {repeats: 1, test: 0.25, validation: 0.35}
