"""Writes small, real DICOM files, and builds cohorts from them as the commands do."""

import functools
import zlib
from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from gepoc.config.compose import load
from gepoc.data.cohort.assembly import build_cohort

AXIAL, CORONAL, SAGITTAL = [1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1], [0, 1, 0, 0, 0, -1]


def noise(name, shape=(16, 16)):
    """Stored values of soft tissue, different for each name."""
    return np.random.default_rng(zlib.crc32(str(name).encode())).integers(850, 1250, shape, "u2")


def item(**tags):
    dataset = Dataset()
    for keyword, value in tags.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def ct(pixels, **tags):
    """A CT image. A tag given as None is left out."""
    patient = tags.get("PatientID") or "P"
    defaults = {
        "SOPClassUID": uid.CTImageStorage,
        "SOPInstanceUID": uid.generate_uid(entropy_srcs=[pixels.tobytes().hex()[:4096]]),
        "StudyInstanceUID": uid.generate_uid(entropy_srcs=[patient, "study"]),
        "SeriesInstanceUID": uid.generate_uid(entropy_srcs=[patient, "series"]),
        "PatientID": patient,
        "Modality": "CT",
        "ImageOrientationPatient": AXIAL,
        "Rows": pixels.shape[-2],
        "Columns": pixels.shape[-1],
        "NumberOfFrames": len(pixels) if pixels.ndim == 3 else None,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": tags.get("BitsStored", 16) - 1,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
        "PixelData": pixels.tobytes(),
    }
    dataset = item(**defaults | tags)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_ct(path, pixels=None, **tags):
    return save(ct(noise(path.parts[-3:]) if pixels is None else pixels, **tags), path)


def write_classes(root, patients=3, slices=2, classes=("no", "yes"), **tags):
    """`root/<class>/<class><number>/<instance>.dcm`, the folder's name being the PatientID."""
    for name in classes:
        for number in range(patients):
            for instance in range(1, slices + 1):
                own = {"PatientID": f"{name}{number}", "InstanceNumber": instance}
                write_ct(root / name / f"{name}{number}" / f"{instance}.dcm", **own | tags)
    return root


def overrides(root, *others):
    """A quick configuration, with a cache beside `root`."""
    cache = root.parent / "cache"
    return [f"data.root='{root}'", f"cache_dir='{cache}'", "cv.folds=3", "data.size=16", *others]


@functools.cache
def _compose(others):
    """Once for each set of overrides, since Hydra takes longer than the rest of most tests."""
    return load(overrides(Path("data"), *others))


def configure(root, *others):
    config = _compose(others)
    data = config.data.model_copy(update={"root": root})
    return config.model_copy(update={"data": data, "cache_dir": root.parent / "cache"})


def build(root, *others):
    config = configure(root, *others)
    return build_cohort(config.data, config.cv, config.split_seed, config.cache_dir)


def listed(cohort):
    """A row for each sample, with all that is known of it and its slice."""
    slices = cohort.slices[cohort.samples.key_slice]
    return cohort.table().assign(**vars(slices), person=cohort.samples.person)
