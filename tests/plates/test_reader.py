"""The packaged model on generated images."""

import io
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from cusvm_plates import GPUSVC, ImageError, PlateReader, RBFNetworkClassifier, generate_photo
from cusvm_plates.plates import CATALOGUE, PLATE_TYPES, draw_plate, make_rectangles, paste_plate
from cusvm_plates.plates._geometry import rectify_quad
from cusvm_plates.plates._kinds import to_glyphs
from cusvm_plates.plates._model import DEFAULT_MODEL_PATH
from cusvm_plates.plates.render.distractors import add_distractor_text
from cusvm_plates.plates.render.foreign import draw_foreign_plate
from cusvm_plates.plates.render.glyphs import get_packaged_glyphs
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier


def get_texts(plates):
    return [plate.text for plate in plates]


def test_read_single_plate_returns_all_fields(device):
    image, (ground_truth,) = generate_photo(["粤BD12345"], size=(300, 200), seed=1)
    (plate,) = PlateReader(device=device).read(image)
    assert (plate.text, plate.colour, plate.layout) == ("粤BD12345", "green", "new_energy")
    assert 0.9 < plate.confidence <= 1
    assert_allclose(plate.corners, ground_truth.corners, atol=2.5)
    assert "".join(get_texts(plate.characters)) == plate.text
    for character in plate.characters:
        assert character.confidence > character.runners_up[0][1] >= character.runners_up[1][1]


@pytest.mark.parametrize(
    ("text", "seed"), [("粤BD12345", 333), ("京AF67890", 403), ("沪A12345D", 677)]
)
def test_read_green_plate_is_not_truncated_to_yellow_plate(text, seed, reader):
    assert get_texts(reader.read(generate_photo([text], size=(300, 200), seed=seed)[0])) == [text]


@pytest.mark.parametrize("type_name", PLATE_TYPES)
def test_read_each_plate_type_meets_min_accuracy(type_name, reader):
    image_count, min_accuracy = (15, 0.9) if PLATE_TYPES[type_name].is_rare else (50, 0.98)
    cases = [generate_photo([type_name], size=(480, 320), seed=seed) for seed in range(image_count)]
    results = reader.read_batch(image for image, _ in cases)
    is_correct = [
        [(plate.text, plate.colour) for plate in plates]
        == [(ground_truth.text, ground_truth.colour)]
        for plates, (_, (ground_truth,)) in zip(results, cases, strict=True)
    ]
    assert np.mean(is_correct) >= min_accuracy


def test_read_all_provinces_and_suffixes_returns_exact_text(reader):
    expected = [f"{province}K7R253" for province in CATALOGUE.tables["sets"]["p"]]
    expected += ["苏E1234学", "鲁B5678挂", "沪A0110警", "粤ZF023港", "粤Z9C88澳", "粤OT9048"]
    images = [
        generate_photo([text], size=(480, 320), seed=seed)[0] for seed, text in enumerate(expected)
    ]
    assert [get_texts(plates) for plates in reader.read_batch(images)] == [
        [text] for text in expected
    ]


@pytest.mark.parametrize("plate_count", [4, 12])
@pytest.mark.parametrize("seed", range(5))
def test_read_multiple_plates_sorts_by_confidence(plate_count, seed, reader):
    image, ground_truth = generate_photo(
        plate_count, size=(400 * plate_count // 4 + 600, 200 * plate_count // 4 + 500), seed=seed
    )
    plates = reader.read(image)
    assert sorted(get_texts(plates)) == sorted(get_texts(ground_truth))
    assert plates == sorted(plates, key=lambda plate: -plate.confidence)


def draw_scene(*plates_and_quads, seed=0, size=(640, 400)):
    rng, image = np.random.default_rng(seed), generate_photo(0, size=size, seed=seed)[0]
    for plate_image, quad in plates_and_quads:
        paste_plate(rng, plate_image, image, quad)
    return cv2.GaussianBlur(image, (0, 0), 0.6)


def render_plate(type_name, text, seed=0):
    return draw_plate(
        np.random.default_rng(seed), get_packaged_glyphs(), PLATE_TYPES[type_name], text
    )


@pytest.mark.parametrize(("width", "angle"), [(46, 0), (90, 0.5), (60, -0.45)])
@pytest.mark.parametrize("seed", range(3))
def test_read_small_or_tilted_second_plate_finds_both(width, angle, seed, reader):
    image = draw_scene(
        (render_plate("blue", "京A12345"), make_rectangles((180, 280), 160, 51)),
        (render_plate("blue", "苏E67890"), make_rectangles((480, 120), width, width / 3.14, angle)),
        seed=seed,
    )
    assert sorted(get_texts(reader.read(image))) == ["京A12345", "苏E67890"]


@pytest.mark.parametrize("seed", range(6))
def test_read_adjacent_foreign_plate_returns_only_chinese_plate(seed, reader):
    foreign_plate = draw_foreign_plate(np.random.default_rng(seed), get_packaged_glyphs())
    image = draw_scene(
        (foreign_plate, make_rectangles((320, 200 + (-1) ** seed * 44), 150, 44)),
        (render_plate("black", "粤ZF023港", seed), make_rectangles((320, 200), 138, 44)),
        seed=seed,
    )
    assert get_texts(reader.read(image)) == ["粤ZF023港"]


@pytest.mark.parametrize("seed", range(4))
def test_read_foreshortened_two_row_plate_returns_text(seed, reader):
    plate_image = render_plate("two_row", "京A69588", seed)
    image = draw_scene((plate_image, make_rectangles((320, 200), 110, 38)), seed=seed)
    assert get_texts(reader.read(image)) == ["京A69588"]


def test_read_64_plates_misses_at_most_one(reader):
    image, ground_truth = generate_photo(64, size=(2400, 1600))
    assert len({*get_texts(reader.read(image))} & {*get_texts(ground_truth)}) >= 63


def test_read_foreign_plates_are_rejected(reader):
    rng = np.random.default_rng(1)
    plate_images = [draw_foreign_plate(rng, get_packaged_glyphs()) for _ in range(100)]
    images = [
        draw_scene(
            (
                plate_image,
                make_rectangles((160, 100), 32 * plate_image.shape[1] / len(plate_image), 32),
            ),
            size=(320, 200),
        )
        for plate_image in plate_images
    ]
    assert sum(map(bool, reader.read_batch(images))) <= 1


@pytest.mark.parametrize("seed", range(5))
def test_read_seven_digits_on_embassy_layout_are_rejected(seed, reader):
    digits = str(np.random.default_rng(seed).integers(10**6, 10**7))
    image = draw_scene(
        (render_plate("embassy", digits, seed), make_rectangles((320, 200), 100, 32))
    )
    assert reader.read(image) == []


def test_read_military_plate_requires_red_ink(reader):
    red = render_plate("military", "GA13189")
    black = np.repeat(red[..., 1:2], 3, axis=2) * np.array([1, 0.97, 0.94])
    red, black = (
        draw_scene((plate_image.astype(np.uint8), make_rectangles((320, 200), 138, 44)))
        for plate_image in (red, black)
    )
    assert (get_texts(reader.read(red)), reader.read(black)) == (["GA13189"], [])


def test_read_signs_noise_and_tiny_images_finds_no_plates(reader):
    rng = np.random.default_rng(0)
    images = [generate_photo(0, size=(640, 400), seed=seed)[0] for seed in range(100)]
    for image in 3 * images:
        add_distractor_text(rng, get_packaged_glyphs(), image)
    assert sum(map(bool, reader.read_batch(images))) <= 1
    noise_images = [
        rng.integers(0, 256, shape, np.uint8)
        for shape in ((300, 400), (1, 1), (2, 900), (900, 3), (30, 50))
    ]
    assert (
        reader.read_batch(noise_images) == reader.read_batch(noise_images, crops=True) == [[]] * 5
    )
    assert PlateReader(pipeline="classic").read_batch(noise_images) == [[]] * 5


@pytest.mark.parametrize("type_name", PLATE_TYPES)
def test_read_crop_each_plate_type_returns_text(type_name, reader):
    image, (ground_truth,) = generate_photo([type_name], seed=3)
    crop = rectify_quad(
        image, ground_truth.corners, (PLATE_TYPES[type_name].size // 3).astype(int).tolist()
    )
    assert reader.read_crop(crop).text == ground_truth.text


@pytest.mark.parametrize("type_name", ["blue", "yellow", "green"])
def test_classic_pipeline_reads_common_plate_types(type_name):
    cases = [generate_photo([type_name], seed=seed) for seed in range(10)]
    results = PlateReader(pipeline="classic").read_batch(image for image, _ in cases)
    correct_count = sum(
        get_texts(plates) == get_texts(ground_truth)
        for plates, (_, ground_truth) in zip(results, cases, strict=True)
    )
    assert correct_count >= 8


@pytest.mark.parametrize(
    "classifier",
    [
        KNeighborsClassifier(3),
        RBFNetworkClassifier(widths=0.8),
        *(GPUSVC(C=8, gamma=0.7, multiclass=strategy) for strategy in ("ovo", "tree")),
    ],
    ids=["neighbours", "network", "ovo", "tree"],
)
def test_reader_with_another_classifier_reads_plate(classifier, sample_image):
    assert get_texts(PlateReader(classifier=classifier).read(sample_image)) == ["京A12345"]


def test_read_results_are_equal_across_threads_batches_and_pickles(reader):
    images = [generate_photo(2, seed=seed)[0] for seed in range(8)]
    expected = [reader.read(image) for image in images]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reader.read, images)) == expected
    assert pickle.loads(pickle.dumps(reader)).read_batch(images) == expected


def test_read_batch_on_each_device_returns_text(device):
    cases = [
        generate_photo([type_name], size=(260, 180), seed=2) for type_name in ("blue", "two_row")
    ]
    results = PlateReader(device=device).read_batch(image for image, _ in cases)
    assert [[to_glyphs(text) for text in get_texts(plates)] for plates in results] == [
        [to_glyphs(ground_truth.text)] for _, (ground_truth,) in cases
    ]


def encode_image(image, file_format, **options):
    image.save(stream := io.BytesIO(), file_format, **options)
    return stream.getvalue()


def encode_with_exif_rotation(image):
    (exif := Image.Exif())[0x0112] = 6
    return encode_image(image.rotate(90, expand=True), "JPEG", exif=exif, quality=95)


def encode_16_bit(image, gain):
    return encode_image(Image.fromarray(np.asarray(image.convert("L"), np.uint16) * gain), "PNG")


def encode_in_alpha_channel(image):
    black = Image.new("RGBA", image.size)
    black.putalpha(image.convert("L").point(lambda value: 255 - value))
    return encode_image(black, "PNG")


IMAGE_CONVERTERS = {
    "exif": encode_with_exif_rotation,
    "truncated": lambda image: encode_image(image, "JPEG")[:-40],
    "grey": lambda image: encode_image(image.convert("L"), "JPEG"),
    "16 bits": lambda image: encode_16_bit(image, 257),
    "12 bits": lambda image: encode_16_bit(image, 16),
    "transparent": encode_in_alpha_channel,
    "cmyk": lambda image: encode_image(image.convert("CMYK"), "JPEG"),
    "palette": lambda image: encode_image(image, "GIF"),
    "webp": lambda image: encode_image(image, "WEBP"),
    "pillow": lambda image: image,
    "grey array": lambda image: np.asarray(image.convert("L")),
    "float array": lambda image: np.asarray(image)[..., ::-1] / 255,
    "strided array": lambda image: np.asarray(image)[..., ::-1],
    "bgra array": lambda image: cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGRA),
}


@pytest.mark.parametrize("image_format", IMAGE_CONVERTERS)
def test_read_accepts_all_image_formats(image_format, reader, sample_image):
    (plate,) = reader.read(IMAGE_CONVERTERS[image_format](Image.fromarray(sample_image[..., ::-1])))
    assert (plate.text, plate.colour) == ("京A12345", "blue")


@pytest.mark.parametrize("side", [10_500, 30_000])
def test_read_oversized_image_header_raises(side, reader):
    with pytest.raises(ImageError, match="100 megapixels"):
        reader.read(f"P5 {side} {side} 255\n".encode())


def test_read_each_invalid_images_yields_descriptive_errors(reader, sample_image):
    jpeg = cv2.imencode(".jpg", sample_image)[1].tobytes()
    invalid_images = [
        b"text",
        jpeg[: len(jpeg) // 2],
        None,
        np.zeros((3, 9, 9)),
        np.full((9, 9), np.nan),
        "absent.jpg",
    ]
    *errors, plates = reader.read_each([*invalid_images, jpeg])
    for error, expected_message in zip(
        errors, ["not an image", "damaged", "None", "shape", "finite", "absent.jpg"], strict=True
    ):
        assert expected_message in str(error)
    assert get_texts(plates) == ["京A12345"]
    with pytest.raises(ImageError, match="not an image"):
        reader.read_batch(invalid_images)


def test_default_model_is_small_and_missing_array_is_reported(tmp_path):
    assert DEFAULT_MODEL_PATH.stat().st_size < 15e6
    with (
        zipfile.ZipFile(DEFAULT_MODEL_PATH) as original,
        zipfile.ZipFile(tmp_path / "bad.plates", "w") as corrupted,
    ):
        for name in set(original.namelist()) - {"symbols/axes.npy"}:
            corrupted.writestr(name, original.read(name))
    with pytest.raises(ValueError, match=r"bad\.plates: the array 'symbols/axes' is missing"):
        PlateReader(tmp_path / "bad.plates")
