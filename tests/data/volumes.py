"""Writes small, real volumes. Arrays are as DICOM stores them: (slices, rows, columns)."""

import zlib

import nibabel
import nrrd
import numpy as np
from pydicom import FileMetaDataset, uid
from pydicom.pixels import pack_bits

from tests.data.scans import AXIAL, item, save, write_ct

SHAPE, SPACING, CORNER = (6, 12, 16), (2.5, 0.8, 0.5), (-20.0, -30.0, 100.0)
TO_RAS = np.diag([-1, -1, 1, 1])


def body(name, shape=SHAPE):
    """HU of soft tissue below a row of air, different for each name."""
    hu = np.random.default_rng(zlib.crc32(str(name).encode())).integers(-150, 200, shape, "i2")
    hu[:, 0] = -1000
    return hu


def placed(spacing=SPACING, corner=CORNER):
    """From a column, a row and a slice to mm in DICOM's axes."""
    affine = np.diag([*spacing[::-1], 1.0])
    affine[:3, 3] = corner
    return affine


def write_volume(path, array=None, affine=None, order=(0, 1, 2), flips=(1, 1, 1), **fields):
    """NIfTI or NRRD, by the suffix. `order` and `flips` change how it is stored, not what it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stored = (body(path.parts[-3:]) if array is None else array).T
    affine = (placed() if affine is None else affine).copy()
    for axis in np.flatnonzero(np.array(flips) < 0):
        stored = np.flip(stored, axis)
        affine[:, 3] += affine[:, axis] * (stored.shape[axis] - 1)
        affine[:, axis] *= -1
    stored, affine = stored.transpose(*order, *range(3, stored.ndim)), affine[:, [*order, 3]]
    if path.suffix in (".nrrd", ".nhdr"):
        space = {"space": "left-posterior-superior", "space origin": affine[:3, 3]}
        nrrd.write(str(path), stored, space | {"space directions": affine[:3, :3].T} | fields)
    else:
        nibabel.save(nibabel.Nifti1Image(stored, TO_RAS @ affine), path)
    return path


def write_series(folder, hu, affine=None, **tags):
    """Numbered from the head, as scanners do."""
    affine = placed() if affine is None else affine
    spacing = np.linalg.norm(affine[:3, :2], axis=0)
    for number, pixels in enumerate(hu):
        own = {
            "InstanceNumber": len(hu) - number,
            "ImagePositionPatient": (affine @ [0, 0, number, 1])[:3].round(5).tolist(),
            "ImageOrientationPatient": (affine[:3, :2] / spacing).T.ravel().round(7).tolist(),
            "PixelSpacing": spacing[::-1].round(6).tolist(),
        }
        write_ct(folder / f"{len(hu) - number}.dcm", pixels + 1024, **own | tags)
    return folder


def blob(slices, value=1, shape=SHAPE):
    """A mask of 3 x 4 pixels on each of these slices, counted from 0."""
    mask = np.zeros(shape, "u1")
    mask[list(slices), 4:7, 8:12] = value
    return mask


def tilted(degrees):
    """As with a tilted gantry: the slices lean, but the table still moves along the patient."""
    affine, angle = placed(), np.radians(degrees)
    affine[1:3, 1] = SPACING[1] * np.array([np.cos(angle), np.sin(angle)])
    return affine


def _write_object(path, kind, modality, **tags):
    dataset = item(SOPClassUID=kind, SOPInstanceUID=uid.generate_uid(), Modality=modality, **tags)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return save(dataset, path)


def rectangle(number, rows=(4, 7), columns=(8, 12), affine=None):
    """In mm, around these pixels of a slice; by default those of `blob`."""
    (top, bottom), (left, right) = np.array([rows, columns]) - 0.5
    points = [(left, top), (right, top), (right, bottom), (left, bottom)]
    affine = placed() if affine is None else affine
    return np.array([affine @ [x, y, number, 1] for x, y in points])[:, :3]


def write_rtstruct(path, structures, **tags):
    """`structures` has the contours of each name."""

    def contour(points):
        return item(
            ContourGeometricType="CLOSED_PLANAR", ContourData=points.ravel().round(2).tolist()
        )

    numbered = list(enumerate(structures.items(), 1))
    names = [item(ROINumber=n, ROIName=name) for n, (name, _) in numbered]
    drawn = [
        item(ReferencedROINumber=n, ContourSequence=list(map(contour, own)))
        for n, (_, own) in reversed(numbered)
    ]
    own = {"StructureSetROISequence": names, "ROIContourSequence": drawn}
    return _write_object(path, uid.RTStructureSetStorage, "RTSTRUCT", **own | tags)


def write_seg(path, segments, kind="BINARY", measures=None, **tags):
    """`segments` has the mask of each name. Only frames that mark something are stored."""
    numbered = list(enumerate(segments.values(), 1))
    if kind == "LABELMAP":
        numbered = [(None, sum(n * mask for n, mask in numbered))]
    frames = [(n, z, own) for n, mask in numbered for z, own in enumerate(mask) if own.any()][::-1]
    pixels = np.array([own for *_, own in frames], "u1")
    bits = 1 if kind == "BINARY" else 8
    measures = item(PixelSpacing=list(SPACING[1:]), **measures or {"SliceThickness": SPACING[0]})
    own = {
        "SegmentationType": kind,
        "MaximumFractionalValue": 255 if kind == "FRACTIONAL" else None,
        "SegmentSequence": [
            item(SegmentNumber=n, SegmentLabel=s) for n, s in enumerate(segments, 1)
        ],
        "SharedFunctionalGroupsSequence": [
            item(
                PixelMeasuresSequence=[measures],
                PlaneOrientationSequence=[item(ImageOrientationPatient=AXIAL)],
            )
        ],
        "PerFrameFunctionalGroupsSequence": [
            item(
                PlanePositionSequence=[
                    item(ImagePositionPatient=list((placed() @ [0, 0, z, 1])[:3]))
                ],
                SegmentIdentificationSequence=n and [item(ReferencedSegmentNumber=n)],
            )
            for n, z, _ in frames
        ],
        **dict(zip(("NumberOfFrames", "Rows", "Columns"), pixels.shape, strict=True)),
        **{"BitsAllocated": bits, "BitsStored": bits, "HighBit": bits - 1},
        **{"SamplesPerPixel": 1, "PixelRepresentation": 0},
        "PhotometricInterpretation": "MONOCHROME2",
        "PixelData": pack_bits(pixels) if bits == 1 else pixels.tobytes(),
    }
    return _write_object(path, uid.SegmentationStorage, "SEG", **own | tags)
