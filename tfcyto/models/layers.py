"""The parts that every family is made of. Keras is imported only once a layer is made."""

import inspect
import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

# Symbolic tensors while a network is built, and the back end's own inside a layer's `call`.
Tensor: TypeAlias = Any
Maps: TypeAlias = Tensor  # batch × height × width × channels, as images are too
Tokens: TypeAlias = Tensor  # batch × tokens × width
Vectors: TypeAlias = Tensor  # batch × width

# The last layer of every encoder. Saved models carry this name.
VECTOR_LAYER = "vector"
# The layer that Grad-CAM explains unless told otherwise. Saved models carry this name.
GRADCAM_LAYER = "gradcam"
LEAST_MAP_SIDE = 4  # cells. With fewer, Grad-CAM explains an earlier layer
# The dense layer that gives each class's score. Saved models carry this name.
LOGITS_LAYER = "logits"
# A transformer's first layer, whose output shows how its tokens lie on the image.
PATCH_LAYER = "patch_embed.proj"
# A layer that holds a bare parameter, such as `cls_token`, is named after it and calls it this.
BARE = "value"

# Draws a variable's first value, given its shape.
Start = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
# Turns a checkpoint's tensor, already in Keras's layout, into a value for a variable of this shape.
Adapt = Callable[[np.ndarray, tuple[int, ...]], np.ndarray]


def constant(value: float) -> Start:
    return lambda _, shape: np.full(shape, value)


def normal(deviation: float) -> Start:
    return lambda random, shape: deviation * random.standard_normal(shape, dtype=np.float32)


def he_normal(inputs: int) -> Start:
    return normal((2 / inputs) ** 0.5)


def stored(value: np.ndarray) -> Start:
    return lambda _random, _shape: value


def keras_start(layer: Any, variable: Any, position: int) -> Start | None:
    """A draw from the layer's own initialiser. None for a variable that always starts alike, such as a bias."""
    from keras import layers, ops

    is_depthwise = isinstance(layer, layers.DepthwiseConv2D) and variable.name == "kernel"
    prefix = "depthwise" if is_depthwise else variable.name.removesuffix("_kernel")
    initializer = getattr(layer, f"{prefix}_initializer", None)
    if initializer is None or "seed" not in initializer.get_config():
        return None

    def draw(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        config = initializer.get_config() | {"seed": int(random.integers(1, 2**30)) + position}
        return ops.convert_to_numpy(type(initializer).from_config(config)(shape, "float32"))

    return draw


class Builder:
    """Makes layers in the network's precision, and notes where each variable's first value comes from.

    A layer named like a timm module gets that module's weights. For `conv` and `dense`, Keras only
    writes zeros: `reset` draws in NumPy, so that every back end starts alike.
    """

    def __init__(
        self, precision: str, *, gabor: bool = False, dropout: float = 0, is_frozen: bool = False
    ) -> None:
        self.precision, self._gabor_due, self._dropout = precision, gabor, dropout
        self.is_frozen = is_frozen  # then no layer may add noise, even while the head trains
        self.layers: list[Any] = []
        self.stage_ends: dict[str, int] = {}
        # By layer name and variable name, as in "conv1/kernel".
        self.pretrained: dict[str, np.ndarray] = {}
        self.starts: dict[str, Start] = {}
        self.adapters: dict[str, Adapt] = {}
        # By the variable's id: within a layer that holds other layers, two variables may share a name.
        self.own_starts: dict[int, Start] = {}

    def reset(self, seed: int) -> None:
        for layer in self.layers:
            for position, variable in enumerate(layer.variables):
                key = f"{layer.name}/{variable.name}"
                # Seeded by the layer's name, so that arms which differ elsewhere start this layer alike.
                random = np.random.default_rng([seed, zlib.crc32(layer.name.encode())])
                if key in self.pretrained:
                    value = self.pretrained[key]
                elif variable.name == "seed_generator_state":
                    value = np.array([random.integers(2**30) + position, 0])
                else:
                    start = self.starts.get(key) or self.own_starts[id(variable)]
                    value = start(random, tuple(variable.shape))
                variable.assign(value.astype(variable.dtype, copy=False))

    def apply(self, kind: str | type, x: Tensor, name: str, **options: object) -> Tensor:
        """Apply any layer: a class, or the name of one in `keras.layers`."""
        from keras import layers

        make: Any = getattr(layers, kind) if isinstance(kind, str) else kind
        if "data_format" in inspect.signature(make.__init__).parameters:
            options.setdefault("data_format", "channels_last")  # the user's keras.json may say otherwise
        layer = make(name=name, **{"dtype": self.precision, **options})
        self.layers.append(layer)
        x = layer(x)
        for position, weight in enumerate(layer.weights):
            if f"{name}/{weight.name}" not in self.starts:
                self.own_starts[id(weight)] = keras_start(layer, weight, position) or stored(weight.numpy())
        return x

    def conv(
        self,
        x: Maps,
        name: str,
        filters: int,
        kernel: int = 1,
        stride: int = 1,
        *,
        bias: bool = False,
        depthwise: bool = False,
    ) -> Maps:
        """A convolution padded as PyTorch pads; at stride 2, Keras's `same` is a pixel off."""
        if 1 < stride < kernel:  # a kernel as wide as its stride cuts the image into patches
            x = self.apply("ZeroPadding2D", x, f"{name}.pad", padding=kernel // 2)
        padding = "same" if stride == 1 else "valid"
        options = {"kernel_size": kernel, "strides": stride, "padding": padding, "use_bias": bias}
        if self._gabor_due:
            from tfcyto.models.gabor import GaborConv2D

            self._gabor_due = False
            self.starts |= {f"{name}/{part}": start for part, start in GaborConv2D.STARTS.items()}
            return self.apply(GaborConv2D, x, name, filters=filters, **options)
        self.starts[f"{name}/kernel"] = he_normal(kernel**2 * (1 if depthwise else x.shape[-1]))
        if depthwise:
            return self.apply("DepthwiseConv2D", x, name, depthwise_initializer="zeros", **options)
        return self.apply("Conv2D", x, name, filters=filters, kernel_initializer="zeros", **options)

    def batch_norm(
        self, x: Tensor, name: str, *, momentum: float = 0.9, epsilon: float = 1e-5, learned: bool = True
    ) -> Tensor:
        """With PyTorch's defaults: Keras's own spoil converted weights and short fine-tunes."""
        return self.apply(
            "BatchNormalization", x, name, momentum=momentum, epsilon=epsilon, center=learned, scale=learned
        )

    def dense(
        self, x: Tensor, name: str, units: int, start: Start | None = None, **options: object
    ) -> Tensor:
        self.starts[f"{name}/kernel"] = start or he_normal(x.shape[-1])
        return self.apply("Dense", x, name, units=units, kernel_initializer="zeros", **options)

    def activate(self, x: Tensor, name: str, activation: str = "relu") -> Tensor:
        return self.apply("Activation", x, name, activation=activation)

    def max_pool(self, x: Maps, name: str, size: int = 2) -> Maps:
        """Halve the resolution. An odd window pads with zeros, so it must follow a ReLU."""
        if size % 2:
            x = self.apply("ZeroPadding2D", x, f"{name}.pad", padding=size // 2)
        return self.apply("MaxPooling2D", x, name, pool_size=size, strides=2)

    def global_pool(self, x: Maps) -> Vectors:
        return self.apply("GlobalAveragePooling2D", x, "global_pool")

    def dropout(self, x: Tensor, name: str, **options: object) -> Tensor:
        if not self._dropout or self.is_frozen:
            return x
        return self.apply("Dropout", x, name, rate=self._dropout, **options)

    def end_stage(self, x: Tensor, name: str) -> Tensor:
        """`model.freeze: NAME` freezes every layer up to here, and `gradcam --layer NAME` looks here."""
        x = self.apply("Identity", x, name)
        self.stage_ends[name] = len(self.layers)
        return x

    def explain_here(self, x: Tensor) -> Tensor:
        return self.apply("Identity", x, GRADCAM_LAYER)
