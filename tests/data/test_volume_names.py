import hashlib

import pytest

from gepoc import GepocError
from tests.data.scans import build
from tests.data.volumes import body, write_volume

SURNAMES = ["smith", "jones", "brown", "lee", "khan", "garcia", "rossi", "sato"]
MORE = [f"{scan}_{name}son" for name in SURNAMES for scan in ("foo", "bar")]


def write_named(root, names):
    """Neighbours go into different classes, so no one folder shows that they start alike."""
    for number, name in enumerate(names):
        write_volume(root / ("no", "yes")[number % 2] / f"{name}.nii.gz", body(name)[:1])
    return root


def each(template, *scans):
    return [template.format(name=name, scan=scan) for name in SURNAMES for scan in scans]


@pytest.mark.parametrize(
    ("names", "line"),
    [
        (each("{name}_{scan}", "foo", "bar"), "smith_bar, smith_foo"),
        (each("{name}_{scan}/ct", "foo", "bar"), "smith_bar, smith_foo"),
        (each("study-x_{name} ({scan})", "a", "b"), r"x_smith \(a\), x_smith \(b\)"),
        (each("{name}_{scan}", "001", "002"), "smith_001, smith_002"),
        (each("{name}{scan}", "1", "2"), "smith1, smith2"),
        (each("{name}_{scan}", "1", "2")[:6], "smith_1, smith_2"),
        (each("{name}_{scan}", *"12345")[:20], "smith_1, smith_2, smith_3, smith_4, smith_5"),
        (each("{scan}_{name}", "foo", "bar") + MORE, "bar_smith, foo_smith"),
        ([f"{n:03}_{name}" for n, name in enumerate(SURNAMES * 2)], "000_smith, 008_smith"),
        (
            [f"{scan}_{n:02}_lung" for scan in ("early", "late") for n in range(14)],
            "early_07_lung, late_07_lung",
        ),
        ([f"P{n:03}V{visit}" for n in range(8) for visit in "12"], "P007V1, P007V2"),
        ([f"1234{n}.{visit}" for n in range(8) for visit in "12"], "12347.1, 12347.2"),
        ([*SURNAMES, "Smith_again"], "Smith_again, smith"),
        (["smith_foo", "smith_bar", *(f"case_{n}" for n in range(6))], "smith_bar, smith_foo"),
        ([*(f"A{n:02}_{n}731" for n in range(8)), "A07_99213"], "A07_7731, A07_99213"),
        ([*(f"p{n:02}" for n in range(8)), "p07b"], "p07, p07b"),
        (
            [*(f"covid_{a}{b}" for a in "xy" for b in SURNAMES), "normal_z", "covid_xlee_b"],
            "covid_xlee, covid_xlee_b",
        ),
    ],
)
def test_names_that_may_be_of_one_person_stop_a_run(tmp_path, names, line):
    with pytest.raises(GepocError, match=rf"(?s)start or end alike.*\n    {line}(\n|$)"):
        build(write_named(tmp_path / "data", names))


def test_each_remedy_that_the_message_names_settles_it(tmp_path):
    names = each("{name}_{scan}", "foo", "bar")
    root = write_named(tmp_path / "data", names)
    with pytest.raises(GepocError, match=r"data.labels.*patient_folder.*check_patients=false"):
        build(root)
    assert build(root, "data.check_patients=false").samples.patient_count == 16

    rows = [f"{name},{name[:-4]},{number % 2}" for number, name in enumerate(names)]
    (root / "t.csv").write_text("\n".join(["file,patient,label", *rows]))
    assert build(root, "data.labels=t.csv").samples.patient_count == 8

    root = write_named(tmp_path / "folders", each("{name}/{name}_{scan}", "foo", "bar"))
    assert build(root, "data.patient_folder=-1").samples.patient_count == 8


@pytest.mark.parametrize(
    "name_of",
    [
        "case_{:05}".format,
        "case_{:05}/imaging".format,
        "LUNG1-{:03}".format,
        "LIDC-IDRI-{:04}".format,
        "sub-{:02}_ses-1_ct".format,
        "liver_{}".format,
        "volume-{}".format,
        "STS_{:03}/CT_image".format,
        lambda n: f"lung{n**3}",
        lambda n: f"{('covid', 'normal')[n % 2]}_{n:03}",
        lambda n: f"{('covid', 'normal')[n % 2]}_{n // 2}",
        lambda n: f"{('AMC', 'R01')[n // 7]}-{n % 7:03}",
        lambda n: f"HN-{('CHUM', 'CHUS', 'HGJ', 'HMR')[n % 4]}-{n:03}",
        lambda n: f"site{'ABC'[n % 3]}_{n}",
        lambda n: f"site{'ABCDEFG'[n // 2]}_{n:03}",
        lambda n: f"TCGA-B{n // 2}-{4690 + n}",
        lambda n: f"ID_{hashlib.sha256(bytes(n)).hexdigest()[:9]}",
    ],
    ids=lambda name_of: name_of(3),
)
def test_usual_names_are_a_patient_each(tmp_path, name_of):
    root = write_named(tmp_path / "data", map(name_of, range(14)))
    assert build(root).samples.patient_count == 14


@pytest.mark.parametrize(
    "name_of",
    [
        lambda n: f"{('covid', 'normal')[n % 2]}_{n // 2:03}",
        lambda n: f"{('AMC', 'MGH')[n // 31]}-{n % 31:03}",  # with one number, in other classes
        lambda n: f"site{'AB'[n // 30]}_{n % 30}",
        lambda n: f"{n:03}_{('left', 'right', 'both')[n % 3]}",
        lambda n: f"case{n:03}_{n % 20}",
        lambda n: f"case_{n:03}{'_fixed' * (n < 3)}",
        lambda n: f"ID_{hashlib.sha256(bytes(n)).hexdigest()[:9]}",
    ],
    ids=lambda name_of: name_of(3),
)
def test_names_that_end_alike_for_other_reasons_are_a_patient_each(tmp_path, name_of):
    root = write_named(tmp_path / "data", map(name_of, range(60)))
    assert build(root).samples.patient_count == 60
