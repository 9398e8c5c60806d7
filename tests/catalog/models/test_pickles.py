"""A pickle that does not load is explained, and one that does brings what it needs."""

import io
import pickle
import zipfile

import joblib
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from servemark.catalog.models import open_model, pickles
from servemark.catalog.models.given import Given
from servemark.core.errors import InputError

LINE = LinearRegression().fit(np.eye(3), [1, 2, 3])


def dumped(**options):
    joblib.dump(LINE, file := io.BytesIO(), **options)
    return file.getvalue()


def archive():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as written:
        written.writestr("archive/data.pkl", b"")
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            b"c__main__\nMyScaler\n.",
            "needs MyScaler, which only the script.*module beside the file",
        ),
        (b"cmy_steps\nClip\n.", "--requirements my-steps.*put my_steps.py beside the file"),
        (b"csklearn.externals.joblib\nX\n.", "sklearn.externals.joblib.X.*--python"),
        (b"csklearn.tree\nGone\n.", "needs sklearn.tree.Gone.*--python"),
        (b"cbuiltins\nint\n(I1\nI2\nI3\ntR.", "other versions of Python or its libraries"),
        (dumped()[:-60], "cut short.*joblib.dump"),
        (dumped(compress=("gzip", 3))[:-60], "cut short"),
        (b"", "not a pickle"),
        (b"age,plan\n1,2\n", "not a pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (archive(), "zip archive.*torch.export"),
    ],
    ids=lambda it: it[:30] if isinstance(it, str) else "",
)
def test_the_cause_and_the_fix_are_named(tmp_path, content, message):
    (tmp_path / "m.pkl").write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_model(str(tmp_path / "m.pkl"))


class Old:
    def __reduce__(self):
        return LinearRegression, (), {"_sklearn_version": "1.3.2"}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize(
    "compress", [0, *((it, 1) for it in ("zlib", "gzip", "bz2", "xz", "lzma"))]
)
def test_the_writers_version_is_read_without_loading(tmp_path, protocol, compress):
    joblib.dump(Old(), tmp_path / "m.pkl", compress, protocol)
    found = pickles.find(tmp_path / "m.pkl", Given())
    assert found.subject.requirements == ("pandas", "scikit-learn==1.3.2", "numpy<2")


def test_the_users_own_requirement_wins(tmp_path):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(Old()) + b"cxgboost.core\ncimblearn.pipeline\n")
    given = Given(requirements=("xgboost==3.0.0", "Scikit_Learn"))
    assert pickles.find(tmp_path / "m.pkl", given).subject.requirements == (
        *given.requirements,
        *("pandas", "imbalanced-learn"),
    )
