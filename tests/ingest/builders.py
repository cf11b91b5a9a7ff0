"""Slides and scans written straight from arrays, by other code than the product's."""

import cv2
import nibabel
import numpy as np
import pandas as pd
import pydicom
import tifffile
from pydicom import uid

LEICA = "http://www.leica-microsystems.com/scn/2010/10/01"


def read_csv(path):
    return pd.read_csv(path, keep_default_na=False, dtype={"slide": str, "label": str, "patient": str})


def _write_pages(path, pages, mpp, description=None):
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for number, pixels in enumerate(pages):
            tiff.write(
                pixels,
                tile=(256, 256),
                compression="jpeg",
                subfiletype=int(number > 0),
                resolution=(1e4 / mpp, 1e4 / mpp) if mpp else None,
                resolutionunit="CENTIMETER" if mpp else None,
                description=None if number else description,
                metadata=None,
            )
    return path


def _levels(pixels, smaller):
    return [pixels, *(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA) for size in smaller)]


def write_tiff(path, pixels, mpp=0.5, smaller=()):
    return _write_pages(path, _levels(pixels, smaller), mpp)


def write_leica(path, size, areas, smaller):
    """Scanned areas, by their left and top, on a slide that is transparent elsewhere. 500 nm to a pixel."""
    pages, images = [], ""
    for (left, top), pixels in areas.items():
        levels = "".join(
            f'<dimension sizeX="{x}" sizeY="{y}" r="{n}" ifd="{len(pages) + n}"/>'
            for n, (x, y) in enumerate([pixels.shape[1::-1], *smaller])
        )
        pages += _levels(pixels, smaller)
        images += (
            f'<image><pixels>{levels}</pixels><view sizeX="{pixels.shape[1] * 500}" '
            f'sizeY="{pixels.shape[0] * 500}" offsetX="{left * 500}" offsetY="{top * 500}"/><scanSettings>'
            "<objectiveSettings><objective>20</objective></objectiveSettings><illuminationSettings>"
            "<illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings></image>"
        )
    extent = f'sizeX="{size[0] * 500}" sizeY="{size[1] * 500}"'
    images += (
        f'<image><pixels><dimension sizeX="64" sizeY="64" r="0" ifd="{len(pages)}"/></pixels>'
        f'<view {extent} offsetX="0" offsetY="0"/><scanSettings><illuminationSettings><illuminationSource>'
        "brightfield</illuminationSource></illuminationSettings></scanSettings></image>"
    )
    pages.append(np.zeros((64, 64, 3), np.uint8))  # the photograph of the whole slide, which OpenSlide needs
    whole = f"<collection {extent}>{images}</collection>"
    return _write_pages(path, pages, 0.5, f'<?xml version="1.0"?><scn xmlns="{LEICA}">{whole}</scn>')


def smear(width=768, height=512, seed=0):
    """Glass with a sharp cell in each square of 256 px."""
    rng, pixels = np.random.default_rng(seed), np.full((height, width, 3), 236, np.uint8)
    for top in range(0, height, 256):
        for left in range(0, width, 256):
            centre = (rng.integers(60, 196, 2) + np.array([left, top])).tolist()
            cv2.circle(pixels, centre, 40, (220, 150, 180), -1)
            cv2.circle(pixels, centre, 10, (90, 50, 130), -1)
    return pixels


def write_dicom_slide(files, pixels, container="", **tags):
    """A level in each file, each half as wide as the last, not compressed. 0.5 µm to a pixel."""
    series = uid.generate_uid()
    for number, file in enumerate(files):
        level = pixels[:: 2**number, :: 2**number]
        height, width = level.shape[:2]
        frames = [
            level[y : y + 128, x : x + 128] for y in range(0, height, 128) for x in range(0, width, 128)
        ]
        dataset, shared, measures = (pydicom.Dataset() for _ in range(3))
        dataset.set_pixel_data(np.stack(frames), "RGB", 8)
        measures.PixelSpacing = [0.0005 * 2**number] * 2
        shared.PixelMeasuresSequence = [measures]
        dataset.update(
            {
                "SOPClassUID": uid.VLWholeSlideMicroscopyImageStorage,
                "SeriesInstanceUID": series,
                "ContainerIdentifier": container,
                "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
                "DimensionOrganizationType": "TILED_FULL",
                "TotalPixelMatrixRows": height,
                "TotalPixelMatrixColumns": width,
                "SharedFunctionalGroupsSequence": [shared],
                **tags,
            }
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(file, enforce_file_format=True)


def unscan(path, column):
    """Take a column of stored tiles out of a TIFF, which OpenSlide then shows as transparent."""
    with tifffile.TiffFile(path, mode="r+") as tiff:
        page = tiff.pages[0]
        counts = np.reshape(page.databytecounts, page.chunked[:2]).copy()
        counts[:, column] = 0
        page.tags["TileByteCounts"].overwrite(tuple(counts.ravel().tolist()))


def spoil_last_tiles(path):
    content = bytearray(path.read_bytes())
    with tifffile.TiffFile(path) as tiff:
        for offset in tiff.pages[0].dataoffsets[-6:]:
            content[offset : offset + 100] = bytes(100)
    path.write_bytes(content)


def phantom(slices=5):
    """Hounsfield units as [feet to head, front to back, the patient's right to left], with no symmetry."""
    volume = np.full((slices, 40, 48), -1000, np.int16)
    volume[:, 4:36, 3:45] = 40
    for index in range(slices):
        volume[index, 10 : 12 + 4 * index, 7:22] = -850  # the right lung, larger towards the head
        volume[index, 6:9, 36:42] = 100 + 10 * index  # a marker at the front, on the left
    return volume


def write_dicom(folder, volume, patient="H123", turn=lambda s: s, directions=(1, 0, 0, 0, 1, 0), **tags):
    """A series whose file names and instance numbers are in no useful order."""
    folder.mkdir(parents=True, exist_ok=True)
    series, study = uid.generate_uid(), uid.generate_uid()
    for index, number in enumerate(np.random.default_rng(1).permutation(len(volume)).tolist()):
        dataset = pydicom.Dataset()
        stored = np.ascontiguousarray((turn(volume[index]) + 1024) // 2, np.uint16)
        dataset.set_pixel_data(stored, "MONOCHROME2", 12)
        dataset.update(
            {
                "SOPClassUID": uid.CTImageStorage,
                "Modality": "CT",
                "PatientID": patient,
                "PatientName": "Synthetic^Phantom",
                "StudyDate": "20200314",
                "StudyInstanceUID": study,
                "SeriesInstanceUID": series,
                "InstanceNumber": number,
                "ImagePositionPatient": [0, 0, -100 + 5 * index],
                "ImageOrientationPatient": list(directions),
                "PixelSpacing": [0.7, 0.7],
                "RescaleSlope": 2,
                "RescaleIntercept": -1024,
                **tags,
            }
        )
        dataset.save_as(folder / f"IM{number}", enforce_file_format=True)
    return folder


def write_nifti(path, volume, axes="RAS"):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = nibabel.Nifti1Image(volume.T, np.diag([-0.7, -0.7, 5, 1]))  # left, back and head
    codes = nibabel.orientations
    image.as_reoriented(
        codes.ornt_transform(codes.axcodes2ornt("LPS"), codes.axcodes2ornt(axes))
    ).to_filename(path)
    return path
