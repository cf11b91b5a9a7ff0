"""DICOM files whose stored numbers and tags are exactly those given, right or wrong."""

import numpy as np
import pydicom
from pydicom import uid

from tfcyto.ingest.slicing.series import find_volumes


def write_slice(path, stored, height=0, patient="H123", syntax=uid.ExplicitVRLittleEndian, **tags):
    dataset = pydicom.Dataset()
    dataset.set_pixel_data(np.ascontiguousarray(stored), "MONOCHROME2", 16)
    dataset.file_meta.TransferSyntaxUID = syntax
    usual = {
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "PatientID": patient,
        "SeriesInstanceUID": "1.2.3",
        "ImagePositionPatient": [-150, -150, height],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [0.7, 0.7],
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
    }
    dataset.update(usual | tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, volume, **tags):
    for number, stored in enumerate(volume):
        write_slice(folder / f"{number}.dcm", stored, 5 * number, **tags)
    return folder


def volume_in(source):
    (volume,) = find_volumes([source]).volumes
    return volume


def hounsfield(source, **options):
    volume = volume_in(source)
    return np.stack(list(volume.hounsfield(range(len(volume)), **options)))
