"""An MLflow model's folder. Its model is loaded by its own library, so MLflow is not installed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from servemark.catalog.models import boosters, pickles, requirements
from servemark.catalog.models.given import Found, Given
from servemark.catalog.models.requirements import pinned
from servemark.core import files, limits
from servemark.core.errors import InputError

_FILE_KEYS = {"sklearn": "pickled_model", "xgboost": "data", "lightgbm": "data"}
_WRAPPERS = ("XGBClassifier", "XGBRegressor", "XGBRanker", "XGBRFClassifier", "XGBRFRegressor")
_NOT_TAKEN = {
    *("mlflow", "mlflow-skinny", "mlflow-tracing", "xgboost", "xgboost-cpu"),
    # Whatever else was in the training process. Frameworks need their own versions of these.
    *("cffi", "numpy", "packaging", "pandas", "protobuf", "psutil", "pyarrow", "pyyaml", "scipy"),
}


def find(folder: Path, given: Given) -> Found:
    card = folder / "MLmodel"
    flavours = _flavours(card)
    if not (name := next((it for it in _FILE_KEYS if it in flavours), None)):
        raise InputError(
            f"{card} has the flavours {', '.join(map(str, flavours))}. Log the model with "
            "mlflow.sklearn, mlflow.xgboost or mlflow.lightgbm, or give its own file or a function."
        )
    flavour, pyfunc = flavours[name], flavours.get("python_function", {})
    path = folder / str(flavour.get(_FILE_KEYS[name]))
    if not path.is_file():
        raise InputError(f"{card} names {path}, which is not there. Copy the whole folder.")
    options: dict[str, Any] = {}
    if name == "xgboost":
        found = boosters.xgboost(path, given)
        if (wrapper := str(flavour.get("model_class")).rpartition(".")[2]) in _WRAPPERS:
            options["xgboost_class"] = wrapper
            found = replace(found, subject=replace(found.subject, runtime="sklearn"))
    elif name == "lightgbm" and path.suffix == ".lgb":
        found = boosters.lightgbm(path, given)
    else:
        found = pickles.find(path, given)
    parts = [path]
    if code := flavour.get("code") or pyfunc.get("code"):
        options["code"] = [(folder / str(code)).absolute()]
        parts += sorted((folder / str(code)).rglob("*.py"))
    if (method := pyfunc.get("predict_fn")) and method != "predict":
        options["method"] = str(method)
    # What the user asks for comes first, then the folder's pins, then what we worked out.
    subject = replace(found.subject, requirements=given.requirements, options=options)
    subject = subject.needing(*_pins(folder), *found.subject.requirements)
    if options.get("xgboost_class"):
        subject = subject.needing("pandas", pinned("scikit-learn"))
    return replace(found, subject=replace(subject, name=folder.absolute().name), parts=parts)


def _flavours(card: Path) -> dict[str, dict[str, Any]]:
    try:
        flavours = yaml.safe_load(files.read_text(card, limits.CONFIG_BYTES))["flavors"]
        return {name: dict(keys) for name, keys in flavours.items()}
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{card} is not YAML with MLflow's flavors. Log the model again."
        ) from None


def _pins(folder: Path) -> list[str]:
    listed = folder / "requirements.txt"
    pins = requirements.expand([str(listed)]) if listed.is_file() else ()
    return [it for it in pins if canonicalize_name(Requirement(it).name) not in _NOT_TAKEN]
