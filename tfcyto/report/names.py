"""Names for arms that can stand in a paper. A name that the user gave is kept as it is."""

import re

from tfcyto.folder.record import StudyRecord

NETWORKS = {
    "cait_xxs24": "CaiT-XXS-24",
    "densenet121": "DenseNet-121",
    "mobilenetv3_large": "MobileNetV3-Large",
    "mobilenetv3_small": "MobileNetV3-Small",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "resnet50r": "ResNet-50r",
    "vgg16": "VGG16",
    "vit_small_dinov2": "DINOv2 ViT-S",
}
# A grid's `key=value`, and what it is called. The first pattern that fits is used.
SETTINGS = {
    r"sam_rho=0(\.0*)?": "no SAM",
    r"sam_rho=(.*)": r"SAM ρ = \1",
    r"optimizer=sgd": "SGD",
    r"optimizer=adam": "Adam",
    r"optimizer=adamw": "AdamW",
    r"balance=none": "unweighted",
    r"balance=weights": "class weights",
    r"balance=sampler": "balanced batches",
    r"equalize=none": "no equalisation",
    r"equalize=histogram": "histogram equalisation",
    r"equalize=clahe": "CLAHE",
    r"gabor=(true|yes|on)": "Gabor layer",
    r"gabor=.*": "no Gabor layer",
    r"freeze=none": "fine-tuned",
    r"freeze=backbone": "frozen backbone",
    r"freeze=(.*)": r"frozen up to \1",
    r"schedule=constant": "constant rate",
    r"schedule=warmup_(step|cosine)": r"warm-up and \1 decay",
    r"augment=none": "no augmentation",
    r"image_size=(.*)": r"\1 px",
    r"epochs=(.*)": r"\1 epochs",
}


def network_title(name: str) -> str:
    return NETWORKS.get(name.lower(), name)


def arm_titles(record: StudyRecord) -> dict[str, str]:
    titles = {
        name: network_title(name) if name == arm.model.name else ", ".join(map(_part, name.split(", ")))
        for name, arm in record.arms.items()
    }
    return titles if len(set(titles.values())) == len(titles) else {name: name for name in titles}


def _part(part: str) -> str:
    if not (setting := re.fullmatch(r"([a-z_]+)=(.+)", part)):
        return part
    if setting[1] == "model":
        return network_title(setting[2])
    for pattern, words in SETTINGS.items():
        if found := re.fullmatch(pattern, part, re.IGNORECASE):
            return found.expand(words)
    return f"{setting[1].replace('_', ' ')} {setting[2]}"
