"""Tells CT slices in Hounsfield units from all else that a scanner or an archive stores."""

import re

from pydicom import Dataset, uid

from gepoc.data.formats.dicom_tags import frame_tags, has, text

NOT_CT = "DICOM image that is not CT"
NOT_HOUNSFIELD = "CT map that is not in Hounsfield units"
LOCALIZER, SCREEN = "localizer", "dose screen or screen capture"
SCOUT_WORDS = r"LOCALI[SZ]ER|SCOUT|TOPOGRAM|SURVIEW|SCANOGRAM|\bSCANO\b"
# In ImageType, and in the description of a series that is not axial.
TYPES = {
    LOCALIZER: re.compile(rf"{SCOUT_WORDS}|PILOT|CT_SOM\d TOP|PROJECTION IMAGE"),
    SCREEN: re.compile(r"SCREEN ?(SAVE|SHOT|CAP)|DOSE|CT_SOM\d PROT|SUMMARY|REPORT|PROTOCOL"),
    # Spectral and perfusion maps are stored as CT images.
    NOT_HOUNSFIELD: re.compile(
        r"\b(MAT_(SPECIFIC|FRACTIONAL|VALUE_BASED|MODIFIED)|EFF_ATOMIC_NUM|ELECTRON_DENSITY"
        r"|Z_?EFF|IODINE|R?CB[FV]|R?MTT|TTP)\b"
    ),
}
DESCRIPTIONS = {
    LOCALIZER: re.compile(SCOUT_WORDS),
    SCREEN: re.compile(r"SUMMARY|SCREEN ?SAVE|DOSE[ _]?(REP|REC|INFO)|PATIENT PROTOCOL"),
}
# As scanners spell it: one writes "Houndsfield Unit". The standard reads no value as HU.
HOUNSFIELD = re.compile(r"|H\.?U\.?|HOUN.*")


def why_no_slice(dataset: Dataset, plane: str | None) -> str | None:
    kind = text(dataset.file_meta, "MediaStorageSOPClassUID") or text(dataset, "SOPClassUID")
    name = uid.UID(kind).name if kind else ""
    name = name if "Storage" in name else ""
    modality = text(dataset, "Modality").upper()
    image_type = text(dataset, "ImageType").upper()
    if kind == uid.MediaStorageDirectoryStorage:
        return "DICOMDIR"
    if " SR " in name or name.startswith("Encapsulated") or modality in ("SR", "DOC"):
        return "report"
    if name.startswith("RT ") or modality.startswith("RT"):
        return "radiotherapy object"
    description = "" if plane == "axial" else text(dataset, "SeriesDescription").upper()
    for reason, words in DESCRIPTIONS.items():
        if TYPES[reason].search(image_type) or words.search(description):
            return reason
    # Some anonymisers store true slices as secondary captures; those keep their geometry.
    if "Secondary Capture" in name and not has(dataset, "ImageOrientationPatient"):
        return SCREEN
    # With no sign of what it is, the file was cut short: the checks of a slice will say so.
    if "CT Image" not in name and modality != "CT" and (name or modality):
        return NOT_CT if has(dataset, "Rows") else "DICOM object that is not an image"
    if modality not in ("CT", "OT", "") and has(dataset, "Rows"):
        return NOT_CT
    if (dataset.get("SamplesPerPixel") or 1) > 1 or has(dataset, "RedPaletteColorLookupTableData"):
        return "colour rendering"
    return None if _is_hounsfield(dataset, image_type) else NOT_HOUNSFIELD


def _is_hounsfield(dataset: Dataset, image_type: str) -> bool:
    units = text(frame_tags(dataset, 0, "PixelValueTransformationSequence"), "RescaleType").upper()
    # An original image is in HU by the standard, although some scanners call it unspecified.
    is_original = units == "US" and not image_type.startswith("DERIVED")
    is_stated = is_original or HOUNSFIELD.fullmatch(units)
    return bool(is_stated) and not TYPES[NOT_HOUNSFIELD].search(image_type)
