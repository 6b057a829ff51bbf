import dataclasses
import datetime
import inspect
import json
import os
import pickle
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbkernels as nbk
from nbkernels.storage._container import VERSION
from nbkernels.storage._schema import CLASSES, field_names
from tests import saved_models
from tests.saved_models import CUSTOM, FOLDER, MAKERS, X, outputs

PREAMBLE = struct.Struct("<8sIQIQI")
FIRST = FOLDER / "format_1"


def assert_same(a, b):
    assert type(a) is type(b)
    if dataclasses.is_dataclass(a):
        for field in dataclasses.fields(a):
            assert_same(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, tuple) and any(map(dataclasses.is_dataclass, a)):
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_equal(*(v.toarray() if hasattr(v, "toarray") else v for v in (a, b)))
        assert getattr(a, "dtype", None) == getattr(b, "dtype", None)


@pytest.mark.parametrize("kind", MAKERS)
def test_a_model_comes_back_whole_and_predicts_the_same_bits(kind, tmp_path):
    model = MAKERS[kind]()
    nbk.save(model, tmp_path / "model")
    for copy in nbk.load(tmp_path / "model", CUSTOM), pickle.loads(pickle.dumps(model)):
        assert_same(copy, model)
        np.testing.assert_equal(outputs(copy), outputs(model))
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize(
    "path",
    sorted(FOLDER.glob("format_*/*.nbk")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_files_of_every_format_version_open(path):
    with np.load(path.with_name("outputs.npz")) as stored:
        expected = {
            key.split(".")[1]: stored[key] for key in stored if key.split(".")[0] == path.stem
        }
    found = outputs(nbk.load(path, CUSTOM))
    assert expected
    for method, values in expected.items():
        assert found[method].ravel().tolist() == pytest.approx(values.ravel().tolist(), abs=1e-9)


def test_every_public_class_of_model_or_kernel_has_a_place_in_the_format():
    classes = [thing for _, thing in inspect.getmembers(nbk, dataclasses.is_dataclass)]
    not_models = {
        "BandwidthSearch",
        "FeatureMap",
        "LowRank",
        "Progress",
        "SampleFunctions",
        "Solution",
    }
    assert {cls.__name__ for cls in classes if not issubclass(cls, nbk.Operator)} - set(
        CLASSES
    ) == not_models


@pytest.mark.parametrize("cls", CLASSES.values(), ids=CLASSES)
def test_the_format_has_every_argument_of_each_class(cls):
    assert set(field_names(cls)) == set(inspect.signature(cls).parameters)


def parts_of(kind):
    data = (FOLDER / f"format_{VERSION}" / f"{kind}.nbk").read_bytes()
    end = PREAMBLE.size + PREAMBLE.unpack_from(data)[2]
    return json.loads(data[PREAMBLE.size : end]), data[end:]


def assembled(header, arrays, version=VERSION):
    """A file as the manual describes it."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    sums = len(text), zlib.crc32(text), len(arrays), zlib.crc32(arrays)
    return PREAMBLE.pack(b"\x89NBK\r\n\x1a\n", version, *sums) + text + arrays


@pytest.fixture(scope="module")
def load_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "model"

    def load(data):
        path.write_bytes(data)
        return nbk.load(path, CUSTOM)

    return load


def test_a_cut_or_a_changed_bit_anywhere_is_refused(load_bytes):
    data = (FIRST / "ridge_bound.nbk").read_bytes()
    for place in [*range(1, 40), *range(40, len(data), 23)]:
        with pytest.raises(ValueError, match="truncated"):
            load_bytes(data[:place])
        with pytest.raises(ValueError, match="cannot load"):
            load_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])


def test_foreign_newer_and_oversized_files_are_refused(load_bytes):
    header, arrays = parts_of("ridge")
    huge = {"arrays": [{"dtype": "<f8", "shape": [2**31, 0]}], "root": None}
    nested = json.loads('{"list": [' * 200 + "]}" * 200)
    for data, message in [
        (b"", "is empty"),
        (pickle.dumps(np.zeros(100)), "not a file that nbkernels saved"),
        (assembled(header, arrays, 3), "version 3.*upgrade"),
        (assembled(header, arrays) + b" ", "damaged"),
        (assembled(header, arrays[8:]), "do not add up"),
        (assembled(b" " * (2**25 + 1), b""), "the limit is"),
        (assembled(huge, b""), "past the format's limits"),
        (assembled({"arrays": [{"dtype": "|O", "shape": [1]}], "root": 1}, bytes(8)), "the type"),
        (assembled({"arrays": [], "root": nested}, b""), "100 deep"),
        (assembled(b"[" * 100_000, b""), "malformed"),
        (assembled({"arrays": [], "root": 1}, b""), "holds no model"),
        (
            assembled({"arrays": [], "root": {"object": ["os.system", {}, None]}}, b""),
            "not a class",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            load_bytes(data)


def places(value):
    """Every container in a JSON value, with each of its keys."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


@settings(max_examples=400)
@given(st.sampled_from([kind for kind in MAKERS if kind != "kernel"]), st.data())
def test_a_header_edited_anywhere_is_refused_or_gives_a_model_that_runs(load_bytes, kind, data):
    header, arrays = parts_of(kind)
    container, key = data.draw(st.sampled_from(list(places(header))))
    others = [{"array": k} for k in range(len(header["arrays"]))]
    container[key] = data.draw(st.sampled_from([None, True, -1, 0, 1, 7, 2**40, "x", [], *others]))
    try:
        found = outputs(load_bytes(assembled(header, arrays)))
    except (ValueError, MemoryError):
        return
    assert all(len(values) == 5 for values in found.values())


def test_mismatched_shapes_are_named(load_bytes):
    header, arrays = parts_of("ridge")
    coef = header["arrays"][header["root"]["object"][1]["coef"]["array"]]
    coef["shape"] = [12, 4]
    with pytest.raises(ValueError, match=r"RidgeModel.coef is .*12, 4"):
        load_bytes(assembled(header, arrays))


def test_a_users_code_must_be_given_and_unchanged():
    @dataclasses.dataclass(frozen=True)
    class Cauchy(nbk.Kernel):
        scale: float

        def value(self, x, y):
            return 2.0 / (2.0 + nbk.squared_distance(x, y) / self.scale)

    with pytest.raises(ValueError, match="needs your Cauchy"):
        nbk.load(FIRST / "ridge_custom.nbk")
    with pytest.raises(ValueError, match="other kernel values"):
        nbk.load(FIRST / "ridge_custom.nbk", [Cauchy, saved_models.doubled])


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model"
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match="lambda"):
        nbk.save(nbk.Warped(nbk.RBF(), lambda x: x), path)
    with pytest.raises(TypeError, match="model must be"):
        nbk.save(X, path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model"):
        nbk.save(nbk.RBF(), path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["model"], b"old")


def test_saving_again_keeps_a_link_and_the_permissions(tmp_path):
    path, link = tmp_path / "model", tmp_path / "link"
    nbk.save(nbk.RBF(1), path)
    path.chmod(0o640)
    link.symlink_to(path)
    nbk.save(nbk.RBF(2), link)
    assert (nbk.load(path), path.stat().st_mode & 0o777) == (nbk.RBF(2), 0o640)


def test_a_loaded_model_goes_on_learning():
    model, labels = nbk.load(FIRST / "pairwise_classifier.nbk"), saved_models.LABELS
    again = nbk.fit_sdca(X, labels, model.kernel, lam=model.lam, start=model)
    np.testing.assert_allclose(again.coef, model.coef, atol=1e-2)


FACTOR = 1.0


def scaled_by_a_global(x):
    return FACTOR * x


@pytest.mark.parametrize("fit", [nbk.fit_ridge, nbk.fit_sdca, nbk.fit_nystrom])
def test_code_is_known_as_it_was_at_the_fit_even_for_a_narrow_kernel(fit, tmp_path, monkeypatch):
    rows, path = np.linspace(0, 100, 200)[:, None], tmp_path / "model"
    kernel = nbk.Warped(nbk.RBF(), scaled_by_a_global)
    if fit is nbk.fit_nystrom:
        model = fit(rows, kernel, centers=rows)
    else:
        model = fit(rows, np.sin(rows[:, 0]) > 0, kernel, lam=1)
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "FACTOR", 1.01)
        nbk.save(model, path)
        with pytest.raises(ValueError, match="other kernel values"):
            nbk.load(path, scaled_by_a_global)
    assert nbk.load(path, scaled_by_a_global).kernel == kernel


def test_a_users_class_may_gain_a_field_with_a_default():
    @dataclasses.dataclass(frozen=True)
    class Cauchy(saved_models.Cauchy):
        note: float = 2.0

    model = nbk.load(FIRST / "ridge_custom.nbk", [Cauchy, saved_models.doubled])
    assert model.kernel.kernel.note == 2


@pytest.mark.parametrize("labels", [[b"a\0", b"b"], [datetime.date(2001, 1, d) for d in (1, 2)]])
def test_labels_may_be_bytes_or_dates(labels, tmp_path):
    model = nbk.fit_sdca(X, np.array(labels * 12, object), nbk.RBF(), lam=1)
    nbk.save(model, tmp_path / "model")
    assert nbk.load(tmp_path / "model").classes.tolist() == labels


@pytest.mark.parametrize(("name", "value"), [("lam", -5.0), ("intercept", {"float": "nan"})])
def test_senseless_numbers_are_refused(load_bytes, name, value):
    header, arrays = parts_of("ridge_bound")
    header["root"]["object"][1][name] = value
    with pytest.raises(ValueError, match=f"RidgeModel.{name}"):
        load_bytes(assembled(header, arrays))
