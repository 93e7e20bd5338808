import numpy as np
import pytest

from tests.data.scans import write_ct


@pytest.fixture(scope="session")
def write_scans():
    def write(root, labels, contrast=150, tags=lambda patient: {}):
        """For each patient, a label for each slice. A finding brightens or stripes its slice."""
        rng, rows = np.random.default_rng(contrast), ["path,label,site"]
        findings = sorted({label for own in labels for label in own} - {"control"})
        for patient, own in enumerate(labels):
            for instance, label in enumerate(own, 1):
                pixels = rng.normal(1000, 40, (16, 16)) + rng.normal(0, 8)
                if label != "control":
                    pixels[:: 1 + findings.index(label)] += contrast
                path = f"p{patient}/{instance}.dcm"
                named = {"PatientID": f"p{patient}", "InstanceNumber": instance} | tags(patient)
                write_ct(root / path, pixels.astype("u2"), **named)
                rows.append(f"{path},{label},{'Lone' if patient == 0 else 'AB'[patient % 2]}")
        (root / "labels.csv").write_text("\n".join(rows))
        return root

    return write
