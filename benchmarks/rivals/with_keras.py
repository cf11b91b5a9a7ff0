"""What a practised Keras user would write: keras.applications, a cached tf.data pipeline, and `fit`.

    with_keras.py study LABELS.csv SPLITS.csv
    with_keras.py throughput MODEL SIZE BATCH STEPS ROUNDS MODES

The networks start from random weights, which train at the same speed and spare the script their loading.
"""

import json
import math
import statistics
import sys
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

NETWORKS = {
    "mobilenetv3_large": keras.applications.MobileNetV3Large,
    "vgg16": keras.applications.VGG16,
    "resnet50": keras.applications.ResNet50,
    "densenet121": keras.applications.DenseNet121,
}
SIZE, BATCH, EPOCHS = 128, 32, 2


def build(name: str, size: int, optimizer: keras.Optimizer) -> keras.Model:
    backbone = NETWORKS[name](input_shape=(size, size, 3), include_top=False, weights=None, pooling="avg")
    x = backbone.output
    if name == "mobilenetv3_large":  # the layer that timm's model, and tfcyto's, has after pooling
        x = keras.layers.Dense(1280, activation="hard_swish")(x)
    model = keras.Model(backbone.input, keras.layers.Dense(2)(x))
    model.compile(
        optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"]
    )
    return model


def augmented(dataset: tf.data.Dataset, batch: int) -> tf.data.Dataset:
    layers = [
        keras.layers.RandomFlip(),
        keras.layers.RandomRotation(0.5),
        keras.layers.RandomTranslation(0.1, 0.1),
    ]
    augment = keras.layers.Pipeline(layers)
    batches = dataset.shuffle(1000).batch(batch)
    return batches.map(lambda x, y: (augment(tf.cast(x, "float32")), y), tf.data.AUTOTUNE).prefetch(
        tf.data.AUTOTUNE
    )


def throughput(name: str, size: str, batch: str, steps: str, rounds: str, _modes: str) -> None:
    images = int(steps) * int(batch)
    pixels = np.random.default_rng(0).integers(0, 256, (images, int(size), int(size), 3), np.uint8)
    dataset = augmented(tf.data.Dataset.from_tensor_slices((pixels, np.arange(images) % 2)), int(batch))
    model, ends = build(name, int(size), keras.optimizers.SGD(1e-4, momentum=0.9)), []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(dataset, epochs=int(rounds) + 1, callbacks=[clock], verbose=0)
    print(json.dumps({"plain": images / statistics.median(np.diff(ends))}))


def study(labels_file: str, splits_file: str) -> None:
    import pandas as pd
    from sklearn.metrics import roc_auc_score

    table = pd.read_csv(labels_file)
    labels = (table["label"] == "abnormal").to_numpy(int)
    files = tf.data.Dataset.from_tensor_slices(
        [str(Path(labels_file).parent / path) for path in table["path"]]
    )
    decoded = files.map(
        lambda file: tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(file), 3), (SIZE, SIZE)),
        tf.data.AUTOTUNE,
    )
    pixels = np.stack(list(decoded.as_numpy_iterator()))
    for _, split in pd.read_csv(splits_file).groupby(["repeat", "fold"]):
        keras.backend.clear_session()
        rows = [
            table["path"].isin(split["path"][split["role"] == role])
            for role in ("train", "validation", "test")
        ]
        train, validation, test = (
            tf.data.Dataset.from_tensor_slices((pixels[part], labels[part])).cache() for part in rows
        )
        steps = EPOCHS * math.ceil(rows[0].sum() / BATCH)
        rate = keras.optimizers.schedules.CosineDecay(
            1e-5, steps - steps // 10, warmup_target=1e-3, warmup_steps=steps // 10
        )
        model = build("mobilenetv3_large", SIZE, keras.optimizers.AdamW(rate, weight_decay=0.01))
        model.fit(
            augmented(train, BATCH),
            validation_data=validation.batch(BATCH),
            epochs=EPOCHS,
            shuffle=False,
            verbose=0,
        )
        logits = model.predict(test.batch(BATCH), verbose=0)
        roc_auc_score(labels[rows[2]], logits[:, 1] - logits[:, 0])
    print("no AUC: it starts from random weights")


if __name__ == "__main__":
    {"study": study, "throughput": throughput}[sys.argv[1]](*sys.argv[2:])
