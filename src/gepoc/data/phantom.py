"""Draws the demo's abdominal slices, as real DICOM images."""

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy.ndimage import gaussian_filter

MATRIX = 256
FIELD_MM = 360.0


def abdomen(
    anatomy: np.random.Generator, level: np.random.Generator, swollen: bool, doubtful: float = 0.2
) -> np.ndarray:
    """One slice in HU. `anatomy` draws what a patient's slices share, `level` what they don't.

    `doubtful` is the share of slices that could be of either class.
    """
    axis = np.linspace(-FIELD_MM / 2, FIELD_MM / 2, MATRIX) / anatomy.uniform(0.94, 1.04)
    y, x = axis[:, None], axis[None, :]
    hu = np.full((MATRIX, MATRIX), -1000.0)

    def ellipse(value: float, centre_x: float, centre_y: float, a: float, b: float) -> None:
        hu[((x - centre_x) / a) ** 2 + ((y - centre_y) / b) ** 2 <= 1] = value

    ellipse(-100, 0, 0, 165, 125)  # fat under the skin
    ellipse(50, 0, 0, 150, 110)  # abdominal wall
    ellipse(-100, 0, -4, 141, 97)  # mesenteric fat
    ellipse(400, 0, 62, 21, 18)  # vertebra
    ellipse(170, 9, 31, 9, 9)  # aorta
    for side in (-1, 1):
        ellipse(55, side * 42, 58, 16, 18)  # psoas
    for _ in range(6):  # bowel loops, some with gas
        centre, radius = (level.uniform(-10, 95), level.uniform(-60, 10)), level.uniform(8, 14)
        ellipse(70, *centre, radius, radius)
        ellipse(int(level.choice([-800, 15])), *centre, radius - 3, radius - 3)

    # The patient's right is the image's left. The two classes overlap in severity, so that
    # no model can be perfect.
    severity = anatomy.uniform(0.55, 1.0) if swollen else anatomy.uniform(0.0, 0.15)
    if level.random() < doubtful:
        severity = level.uniform(0.2, 0.5)
    centre = (anatomy.uniform(-88, -72), anatomy.uniform(-12, 12))
    distance_squared = (x - centre[0]) ** 2 + (y - centre[1]) ** 2
    hu += (hu == -100) * 260 * severity * np.exp(-distance_squared / (2 * 32**2))  # stranding
    radius = 3 + 14 * severity
    ellipse(60 + 180 * severity, *centre, radius, radius)  # the appendix: wall, then lumen
    ellipse(20, *centre, radius / 2, radius / 2)
    return gaussian_filter(hu, 0.8) + level.normal(0, 10, hu.shape)


def as_dicom(hu: np.ndarray, patient: str, instance: int) -> Dataset:
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.SOPClassUID = CTImageStorage
    image.SOPInstanceUID = generate_uid(entropy_srcs=[patient, str(instance)])
    image.StudyInstanceUID = generate_uid(entropy_srcs=[patient, "study"])
    image.SeriesInstanceUID = generate_uid(entropy_srcs=[patient, "series"])
    image.Modality = "CT"
    image.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    image.Manufacturer = "gepoc phantom"
    image.PatientID = image.PatientName = patient
    image.InstanceNumber = instance
    image.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    image.ImagePositionPatient = [-FIELD_MM / 2, -FIELD_MM / 2, -5.0 * instance]
    image.PixelSpacing = [FIELD_MM / MATRIX] * 2
    image.SliceThickness = 5
    image.RescaleSlope, image.RescaleIntercept = 1, -1024
    stored = np.clip(np.rint(hu + 1024), 0, 4095).astype(np.uint16)
    image.set_pixel_data(stored, "MONOCHROME2", 12, generate_instance_uid=False)
    return image
