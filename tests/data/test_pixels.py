import gdcm
import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame

from gepoc import GepocError, read_ct
from gepoc.data.cache import load_inputs
from gepoc.data.cohort.assembly import build_unlabelled
from gepoc.data.preprocessing import Preprocessing
from tests.data.scans import build, configure, ct, item, listed, noise, save, write_ct

TINY = Preprocessing(windows=[(40, 400)], size=8)
SIGNED = np.random.default_rng(0).integers(-1000, 2000, (32, 32), "i2")


def model_input(path, windows=((40, 400),), size=16):
    cache = path.parent / ".cache"
    cohort = build_unlabelled([path], Preprocessing(windows=windows, size=size), cache)
    return load_inputs(cohort, cache)


def encapsulated(dataset, syntax, stream):
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encapsulate([stream])
    return dataset


def write_in_syntax(path, syntax, pixels=SIGNED, **tags):
    dataset = ct(pixels, RescaleIntercept=0, **tags)
    if syntax in (uid.JPEGLosslessSV1, uid.JPEGLossless):
        reader, change, writer = (
            gdcm.ImageReader(),
            gdcm.ImageChangeTransferSyntax(),
            gdcm.ImageWriter(),
        )
        reader.SetFileName(str(save(dataset, path)))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(str(syntax))))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
        return path
    if syntax == uid.HTJ2KLossless:
        encapsulated(dataset, syntax, imagecodecs.htj2k_encode(pixels, reversible=True))
    elif syntax.is_compressed:
        dataset.compress(syntax)
    else:
        dataset.file_meta.TransferSyntaxUID = syntax
        if not syntax.is_little_endian:
            dataset.PixelData = pixels.byteswap().tobytes()
    return save(dataset, path)


def test_each_slice_has_its_own_rescale(tmp_path):
    stored = noise("a")
    first = read_ct(write_ct(tmp_path / "a", stored))
    second = read_ct(str(write_ct(tmp_path / "b", stored, RescaleSlope=0.5, RescaleIntercept=-10)))
    assert (first.dtype, first.shape) == (np.float32, (1, 16, 16))
    assert_array_equal(first[0], stored - 1024.0)
    assert_array_equal(second[0], stored * 0.5 - 10)


@pytest.mark.parametrize("shared", [True, False])
def test_enhanced_ct_takes_its_rescale_from_functional_groups(tmp_path, shared):
    def group(intercept):
        rescale = item(RescaleSlope=1, RescaleIntercept=intercept)
        return item(PixelValueTransformationSequence=[rescale])

    stored = noise("a", (3, 16, 16))
    intercepts = np.array([-1000] * 3 if shared else [-1000, -1010, -1020])
    path = write_ct(
        tmp_path / "a",
        stored,
        SOPClassUID=uid.EnhancedCTImageStorage,
        RescaleSlope=None,
        RescaleIntercept=None,
        SharedFunctionalGroupsSequence=[group(-1000) if shared else item()],
        PerFrameFunctionalGroupsSequence=[item() if shared else group(int(i)) for i in intercepts],
    )
    expected = stored + intercepts[:, None, None]
    assert_array_equal(read_ct(path), expected)
    assert_array_equal(model_input(path, [(32767.5 - 1000, 65535)])[:, 0], expected + 1000)


def test_modality_lut(tmp_path):
    lut = item(LUTDescriptor=[3, 10, 16])
    lut.add_new("LUTData", "US", [5, 50, 500])
    tags = {"RescaleSlope": None, "RescaleIntercept": None, "ModalityLUTSequence": [lut]}
    path = write_ct(tmp_path / "a", np.uint16([[9, 10, 11, 12]]), **tags)
    assert read_ct(path).tolist() == [[[5, 5, 50, 500]]]


@pytest.mark.parametrize("tags", [{"RescaleIntercept": None}, {"RescaleSlope": 0}])
def test_no_rescale_is_an_error_that_names_the_file(root, tags):
    path = write_ct(root / "yes" / "raw.dcm", **tags)
    for read in (lambda: read_ct(path), lambda: build(root)):
        with pytest.raises(GepocError, match=r"raw\.dcm: no usable RescaleSlope"):
            read()


@pytest.mark.parametrize(
    "tags",
    [
        {"PhotometricInterpretation": "MONOCHROME1"},
        {"WindowCenter": [-600, 40], "WindowWidth": [1500, 80]},
    ],
)
def test_display_tags_change_nothing(tmp_path, tags):
    plain, twin = write_ct(tmp_path / "a", noise("a")), write_ct(tmp_path / "b", noise("a"), **tags)
    assert_array_equal(read_ct(twin), read_ct(plain))
    assert_array_equal(model_input(twin), model_input(plain))


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLosslessSV1]
)
def test_signed_12_bit_with_zeroed_high_bits(tmp_path, syntax):
    path = write_in_syntax(tmp_path / "a", syntax, SIGNED & 0xFFF)
    dataset = pydicom.dcmread(path)
    dataset.BitsStored, dataset.HighBit = 12, 11
    assert_array_equal(read_ct(save(dataset, path))[0], SIGNED)


@pytest.mark.parametrize(
    ("dtype", "bits", "stored", "written", "limit"),
    [
        ("i2", 16, 3000, ("SS", 3000), None),
        ("i2", 16, -2000, ("US", 63536), None),
        ("i2", 12, -2000, ("US", 2096), None),
        ("i2", 12, -32768, ("SS", -32768), None),
        ("u2", 16, 63536, ("SS", -2000), None),
        ("u2", 12, 63536, ("US", 63536), None),
        ("u2", 16, 4000, ("US", 4095), 3900),
    ],
)
def test_padding_is_air_before_resizing(tmp_path, dtype, bits, stored, written, limit):
    pixels = np.zeros((32, 32), dtype)
    pixels[:, :15] = stored
    dataset = ct(pixels, BitsStored=bits, RescaleIntercept=0)
    dataset.add_new("PixelPaddingValue", *written)
    if limit:
        dataset.add_new("PixelPaddingRangeLimit", "US", limit)
    path = save(dataset, tmp_path / "padded")
    air = np.where(pixels == 0, 0, -1000).astype("i2")
    assert_array_equal(read_ct(path)[0], air)
    twin = write_ct(tmp_path / "air", air, RescaleIntercept=0)
    assert_array_equal(model_input(path, [(0, 4000)]), model_input(twin, [(0, 4000)]))


@pytest.mark.parametrize(
    ("shape", "spacing", "filled"),
    [((32, 16), [1, 1], (16, 8)), ((32, 32), [0.5, 1], (8, 16)), ((16, 32), [2, 1], (16, 16))],
)
def test_anatomy_keeps_its_proportions(tmp_path, shape, spacing, filled):
    path = write_ct(tmp_path / "a", np.full(shape, 2000, "u2"), PixelSpacing=spacing)
    margins = [((16 - side) // 2,) * 2 for side in filled]
    assert_array_equal(model_input(path)[0, 0], np.pad(np.full(filled, 65535), margins))


def test_windows_become_channels_at_16_bits(tmp_path):
    hu = np.resize(np.int16([-1000, -160, 40, 41, 240, 1300]), (16, 16))
    path = write_ct(tmp_path / "a", hu, RescaleIntercept=0)
    windows = configure(tmp_path, "data.window=[40/400,lung,[400,1800]]").data.window
    assert windows == ((40, 400), (-600, 1500), (400, 1800))
    for channel, (level, width) in zip(model_input(path, windows)[0], windows, strict=True):
        assert np.abs(channel - np.clip((hu - level) / width + 0.5, 0, 1) * 65535).max() < 0.51


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGLossless,
        uid.JPEGLosslessSV1,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
        uid.HTJ2KLossless,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_every_transfer_syntax_gives_the_same_hu(tmp_path, syntax):
    path = write_in_syntax(tmp_path / "a", syntax)
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID == syntax
    assert_array_equal(read_ct(path)[0], SIGNED)
    plain = write_in_syntax(tmp_path / "b", uid.ExplicitVRLittleEndian)
    assert_array_equal(model_input(path), model_input(plain))
    assert (
        len(listed(build_unlabelled([path, plain], TINY, tmp_path / ".cache"))["digest"].unique())
        == 1
    )


def test_12_bit_lossy_jpeg(tmp_path):
    stream = imagecodecs.jpeg8_encode(noise("a"), level=100, bitspersample=12)
    dataset = encapsulated(ct(noise("a"), BitsStored=12), uid.JPEGExtended12Bit, stream)
    assert np.abs(read_ct(save(dataset, tmp_path / "a"))[0] - (noise("a") - 1024.0)).max() <= 2


def test_a_missing_decoder_is_named(root):
    save(encapsulated(ct(noise("a")), uid.MPEG2MPML, b"film"), root / "no/a")
    with pytest.raises(GepocError, match=r"no/a: no package decodes .* MPEG2"):
        build(root)


@pytest.mark.parametrize(("name", "mode"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2")])
def test_16_bit_pictures_keep_their_range(tmp_path, name, mode):
    pixels = np.linspace(0, 65535, 256).astype(mode).reshape(16, 16)
    Image.fromarray(pixels).save(tmp_path / name)
    assert_array_equal(model_input(tmp_path / name)[0, 0], pixels)


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.tiff_encode])
def test_16_bit_colour_keeps_its_range(tmp_path, encode):
    pixels = noise("a", (16, 16, 3)) * 50
    (tmp_path / "a").write_bytes(encode(pixels))
    assert_array_equal(model_input(tmp_path / "a", [(0, 1)] * 3)[0], pixels.transpose(2, 0, 1))
    with pytest.raises(GepocError, match="a: in colour"):
        model_input(tmp_path / "a")


@pytest.mark.parametrize(("name", "mode"), [("a.png", "P"), ("a.png", "RGBA"), ("a.jpg", "RGB")])
def test_8_bit_pictures_span_the_same_range(tmp_path, name, mode):
    Image.new("L", (16, 16), 200).convert(mode).save(tmp_path / name)
    assert np.unique(model_input(tmp_path / name)).tolist() == [200 * 257]


@pytest.mark.parametrize("tint", [(1, 0, 0), (0, 0, -1), (6, 0, -5)])
def test_a_grey_picture_with_a_faint_tint_is_grey(tmp_path, tint):
    grey = (noise("a") // 2 - 400).astype("u1")
    tinted = (grey[..., None] + np.array(tint)).astype("u1")
    Image.fromarray(tinted).save(tmp_path / "a.png")
    assert_array_equal(model_input(tmp_path / "a.png")[0, 0], grey * np.uint16(257))
    tinted[3, 3] = (255, 0, 0)  # such as an arrow that points at the finding
    Image.fromarray(tinted).save(tmp_path / "b.png")
    with pytest.raises(GepocError, match=r"b\.png: in colour"):
        model_input(tmp_path / "b.png")


def test_what_has_no_hounsfield_units_is_refused(tmp_path):
    Image.fromarray(np.zeros((4, 4), np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(GepocError, match="no known scale"):
        model_input(tmp_path / "a.tif")
    with pytest.raises(GepocError, match="not a DICOM, NIfTI or NRRD file"):
        read_ct(tmp_path / "a.tif")
    with pytest.raises(GepocError, match="not CT"):
        read_ct(write_ct(tmp_path / "mr", SOPClassUID=uid.MRImageStorage, Modality="MR"))


@pytest.mark.parametrize(
    "tags",
    [
        {"Rows": 60000},
        {"NumberOfFrames": 10**9},
        {"Rows": 8000, "Columns": 8000, "NumberOfFrames": 99},
    ],
)
def test_sizes_past_the_limits_are_refused(tmp_path, tags):
    with pytest.raises(GepocError, match=r"too large.*the limits are"):
        read_ct(write_ct(tmp_path / "a", **tags))


def test_every_damaged_file_is_listed(root):
    cut = sorted(root.glob("yes/*/1.dcm"))
    for path, length in zip(cut, (0, 200, -10), strict=True):
        path.write_bytes(path.read_bytes()[:length])
    save(encapsulated(ct(noise("a")), uid.JPEG2000Lossless, b"rubbish!"), root / "no/stream")
    (root / "no/cut.png").write_bytes(imagecodecs.png_encode(noise("a"))[:-100])
    (root / "no/link").symlink_to("nowhere")
    with pytest.raises(GepocError) as error:
        build(root)
    for name in [*(path.relative_to(root) for path in cut), "no/stream", "no/cut.png", "no/link"]:
        assert f"{name}: " in str(error.value)


def test_a_corrupt_stream_cannot_bring_the_program_down(root):
    path = write_in_syntax(root / "no/bad", uid.JPEGLosslessSV1)
    content = path.read_bytes()
    # A precision that no JPEG has, on which GDCM crashes.
    start = content.index(b"\xff\xc3") + 4
    path.write_bytes(content[:start] + b"\x63" + content[start + 1 :])
    shortened = pydicom.dcmread(write_in_syntax(root / "no/worse", uid.JPEGLosslessSV1))
    stream = get_frame(shortened.PixelData, 0)[:-200]
    save(encapsulated(shortened, uid.JPEGLosslessSV1, stream), root / "no/worse")
    write_in_syntax(root / "no/good", uid.JPEGLosslessSV1)
    with pytest.raises(GepocError, match=r"(?s)no/bad: .*no/worse: ") as error:
        build(root)
    assert "good" not in str(error.value)


@given(kept=st.floats(0, 0.999))
def test_a_file_cut_anywhere_is_an_error(tmp_path_factory, kept):
    path = write_ct(tmp_path_factory.mktemp("cut") / "a.dcm")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(GepocError, match=r"a\.dcm: .*(truncated|damaged)"):
        model_input(path)
