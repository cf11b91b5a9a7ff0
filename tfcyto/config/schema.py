"""Every setting of a study file, with its default and its limits. docs/study-file.md explains them."""

import hashlib
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from tfcyto.config.aggregates import AUTO, spell_aggregate
from tfcyto.config.metrics import HEADLINE_METRICS

if TYPE_CHECKING:
    Metric = str
else:
    Metric = Literal[HEADLINE_METRICS]
ValueRange = tuple[int, int]  # the values of a 16-bit image that become black and white

OWN_MODEL = "keras"  # as model.name: the model in the .keras file that model.weights names

OFF = {"", "~", "null", "none", "false", "no", "off"}


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _off_is_none(value: Any) -> Any:
    return None if isinstance(value, str) and _lower(value) in OFF else value


def _null_is_none(value: Any) -> Any:
    return None if value in ("", "~", "null") else value


def _listed(value: Any) -> Any:
    return [] if _null_is_none(value) is None else [value] if isinstance(value, str) else value


# Scalars arrive from YAML as text, so that a class called `no` or `007` stays what it is.
AnyCase = BeforeValidator(_lower)
CanBeOff = BeforeValidator(_off_is_none)
CanBeUnset = BeforeValidator(_null_is_none)
Name = Annotated[str | None, CanBeUnset]
Names = Annotated[list[str], BeforeValidator(_listed)]
Aggregate = Annotated[str, AfterValidator(spell_aggregate)]
Share = Annotated[float, Field(gt=0, lt=1)]


PoolingName = Literal["auto", "mean", "topk", "attention"]


class SettingsGroup(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class ImageSettings(SettingsGroup):
    """The settings under `data` that change pixels. Arms may vary them, and all data sets share them.

    A field added here reaches each arm's `Preprocessing`, and with it the cache, resuming and saved models.
    """

    image_size: int = Field(default=224, ge=16, le=2048)
    equalize: Annotated[Literal["none", "histogram", "clahe"], AnyCase] = "none"
    stain: Annotated[Literal["none", "reinhard"], AnyCase] = "none"


class ManifestSettings(SettingsGroup):
    """The settings under `data` that say which images there are, with their classes and patients."""

    path: Name = None
    label: str = "label"
    bag: Name = None  # the column whose values form bags. Each bag has one label
    image_label: Name = None  # with bags: the labels that some images have of their own
    group: Name = None
    group_pattern: Name = None
    exact_ids: bool = False  # ids such as 001 and 1 are different people
    classes: dict[str, Names] | None = None
    positive: Name = None
    grades: Names = []  # the classes, mildest first
    aggregate: Aggregate = AUTO
    exclude: Names = []

    @field_validator("classes", mode="before")
    @classmethod
    def _list_keeps_labels(cls, value: Any) -> Any:
        return {str(name): [name] for name in value} if isinstance(value, list) else _off_is_none(value)

    @field_validator("group_pattern")
    @classmethod
    def _compiles(cls, value: str | None) -> str | None:
        try:
            re.compile(value or "")
        except re.error as error:
            raise ValueError(f"this is not a regular expression ({error})") from None
        return value

    @model_validator(mode="after")
    def _one_way_to_group(self) -> Self:
        if self.group and self.group_pattern:
            raise ValueError("give group or group_pattern, not both")
        return self


class DataSettings(ImageSettings, ManifestSettings):
    """The section `data`."""


class DatasetSettings(DataSettings):
    """One of the named data sets of an `external` study."""

    test_only: bool = False


class ModelSettings(SettingsGroup):
    name: str = "mobilenetv3_large"
    weights: str = "pretrained"
    head: Annotated[Literal["pooled", "classic"], AnyCase] = "pooled"
    dropout: float = Field(default=0.0, ge=0, lt=1)
    gabor: bool = False
    freeze: Annotated[str, AnyCase] = "none"
    pooling: Annotated[PoolingName, AnyCase] = "auto"  # with data.bag

    @model_validator(mode="before")
    @classmethod
    def _keras_file_needs_no_name(cls, value: Any) -> Any:
        default = cls.model_fields["name"].default
        is_keras_file = isinstance(value, dict) and str(value.get("weights")).endswith(".keras")
        return (
            value | {"name": OWN_MODEL} if is_keras_file and value.get("name", default) == default else value
        )

    @field_validator("name")
    @classmethod
    def _any_case(cls, value: str) -> str:
        # A hub name, unlike one of ours, is case-sensitive.
        return value if "/" in value else _lower(value)

    @field_validator("weights")
    @classmethod
    def _keyword_or_file(cls, value: str) -> str:
        if _null_is_none(value) is None:
            raise ValueError("write 'pretrained', 'none' (for random weights) or the path of a file")
        return _lower(value) if _lower(value) in ("pretrained", "none") else value


class Schedule(SettingsGroup):
    """Times are shares of the whole run, so a shorter run keeps the schedule's shape."""

    name: Annotated[Literal["constant", "warmup_step", "warmup_cosine"], AnyCase] = "warmup_cosine"
    warmup: float = Field(default=0.1, ge=0, lt=1)
    base: float = Field(default=2.0, ge=0, le=10)
    steps: list[Share] = [0.6, 0.85]
    factor: float = Field(default=0.1, gt=0, le=1)


class Augment(SettingsGroup):
    """What a study file's mapping leaves out is off."""

    rotate: float = Field(default=0.0, ge=0, le=180)
    flip: Annotated[Literal["none", "horizontal", "vertical", "both"], AnyCase] = "none"
    shift: float = Field(default=0.0, ge=0, le=0.5)
    zoom: float = Field(default=0.0, ge=0, le=1)
    stain: float = Field(default=0.0, ge=0, le=3)

    @model_validator(mode="before")
    @classmethod
    def _off(cls, value: Any) -> Any:
        return {} if _off_is_none(value) is None else value

    @property
    def active(self) -> bool:
        return self != Augment()


# The defaults. A new study takes the second if its images are in colour.
GREY_AUGMENT = Augment(rotate=180, flip="both", shift=0.1)
COLOUR_AUGMENT = GREY_AUGMENT.model_copy(update={"stain": 1.0})


class TrainSettings(SettingsGroup):
    epochs: int = Field(default=20, ge=1, le=100_000)
    batch_size: int = Field(default=32, ge=2, le=8192)
    # With data.bag: the images that a step draws from each of its bags. Unset, it follows from the data.
    bag_size: Annotated[Annotated[int, Field(ge=1, le=8192)] | None, CanBeUnset] = None
    optimizer: Annotated[Literal["sgd", "adam", "adamw"], AnyCase] = "adamw"
    learning_rate: float = Field(default=0.001, gt=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    # Unset, it is 0.01 for AdamW and 0 otherwise: as an L2 term, 0.01 would be far too strong.
    weight_decay: Annotated[Annotated[float, Field(ge=0)] | None, CanBeUnset] = None
    schedule: Schedule = Schedule()
    sam_rho: float = Field(default=0.0, ge=0)
    sam_every: int = Field(default=1, ge=1)
    balance: Annotated[Literal["none", "weights", "sampler"], AnyCase] = "none"
    patience: Annotated[Annotated[int, Field(ge=1)] | None, CanBeOff] = None
    target_sensitivity: Annotated[Share | None, CanBeOff] = None
    augment: Augment = GREY_AUGMENT
    precision: Annotated[Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"], AnyCase] = "auto"

    @property
    def decay(self) -> float:
        """The weight decay in force."""
        if self.weight_decay is not None:
            return self.weight_decay
        return 0.01 if self.optimizer == "adamw" else 0.0


class SplitSettings(SettingsGroup):
    folds: int = Field(default=4, ge=2, le=1000)
    repeats: int = Field(default=5, ge=1, le=1000)
    validation: float = Field(default=0.1, ge=0, le=0.5)
    # The hold-out's test share. Unset, it is 0.1 for `train` and 0.2 for `external`.
    test: Annotated[Annotated[float, Field(gt=0, le=0.5)] | None, CanBeUnset] = None
    # The manifest column that gives the split; `auto` takes one called `split`, and `none` draws our own.
    column: str = "auto"
    hold_out: Annotated[str | None, CanBeOff] = None  # a column. Each of its values is the test part in turn
    seed: int = Field(default=0, ge=0, lt=2**32)


class CompareSettings(SettingsGroup):
    metric: Annotated[Metric, AnyCase] = "auc"
    level: Annotated[Literal["image", "group"], AnyCase] = "image"
    baseline: Name = None


class Settings(SettingsGroup):
    """A whole study file, less its `grid` and `arms`."""

    data: DataSettings = DataSettings()
    datasets: dict[str, DatasetSettings] = {}
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    split: SplitSettings = SplitSettings()
    compare: CompareSettings = CompareSettings()
    keep_models: Annotated[Literal["first", "all", "none"], AnyCase] = "first"


class Preprocessing(ImageSettings):
    """All that happens to an image between its file and a network."""

    image_size: int  # no default: a saved model must give it
    value_range: ValueRange | None = None  # measured on the data, not set. None: 0 to 65,535

    @field_validator("value_range")
    @classmethod
    def _rising(cls, ends: ValueRange | None) -> ValueRange | None:
        if ends and not 0 <= ends[0] < ends[1] <= 65535:
            raise ValueError("a range of 16-bit values must rise, and lie between 0 and 65535")
        return ends

    @model_serializer(mode="wrap")
    def _range_only_if_set(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if value is not None}

    @classmethod
    def from_settings(cls, data: DataSettings) -> Self:
        return cls(**data.model_dump(include=set(ImageSettings.model_fields)))

    @property
    def key(self) -> str:
        """A name for a cache, such as `224px-clahe`. Fields that it does not spell out end it as a hash."""
        fields = self.model_dump(mode="json")
        key = f"{fields.pop('image_size')}px-{fields.pop('equalize')}"
        if value_range := fields.pop("value_range", None):
            key += "-{}to{}".format(*value_range)
        if (stain := fields.pop("stain")) != "none":
            key += f"-{stain}"
        return f"{key}-{hashlib.sha256(repr(fields).encode()).hexdigest()[:12]}" if fields else key

    def with_range(self, value_range: ValueRange | None) -> Self:
        return self.model_copy(update={"value_range": value_range})


class Arm(SettingsGroup):
    """The settings that arms may vary. Splits, labels and groups are not among them."""

    data: Preprocessing
    model: ModelSettings
    train: TrainSettings
