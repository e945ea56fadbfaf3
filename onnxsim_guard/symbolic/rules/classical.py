"""The ops of ai.onnx.ml that change their input's shape: classifiers, regressors and encoders."""

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.rules.call import Call, UnknownError, rule
from onnxsim_guard.symbolic.tensors import Tensor


def _rows(call: Call) -> Size:
    if len(call.shape()) != 2:
        call.dispute()  # onnxruntime reads a vector as one row, and ONNX's inference does so for only some ops.
        raise UnknownError(0)
    return call.shape()[0]


def _count(call: Call, *attributes: str) -> int:
    """The length of the first of these lists that the node has."""
    return next((len(found) for name in attributes if (found := call.attribute(name))), 0)


def _classes(call: Call) -> int:
    return _count(call, "classlabels_strings", "classlabels_ints", "classlabels_int64s")


def _labels_and_scores(call: Call, columns: int) -> list[Tensor]:
    return [call.result([_rows(call)]), call.result([_rows(call), columns])]


@rule(ml="LinearClassifier", disputable=True)
def _linear_classifier(call: Call) -> list[Tensor]:
    planes = _count(call, "intercepts")
    if not planes:
        raise UnknownError("intercepts")
    return _labels_and_scores(call, 2 if (planes, _classes(call)) == (1, 2) else planes)


@rule(ml="TreeEnsembleClassifier", disputable=True)
def _tree_classifier(call: Call) -> list[Tensor]:
    return _labels_and_scores(call, _classes(call))


@rule(ml="SVMClassifier", disputable=True)
def _support_vector_classifier(call: Call) -> list[Tensor]:
    """With support vectors and no probabilities, there is a score for each pair of classes."""
    classes = _classes(call)
    is_by_pairs = sum(call.attribute("vectors_per_class", ())) and not _count(call, "prob_a")
    return _labels_and_scores(call, max(classes * (classes - 1) // 2, 2) if is_by_pairs else classes)


@rule(ml="LinearRegressor", disputable=True)
def _linear_regressor(call: Call) -> Tensor:
    return call.result([_rows(call), call.number("targets", 1)])


@rule(ml="TreeEnsemble TreeEnsembleRegressor", disputable=True)
def _tree_regressor(call: Call) -> Tensor:
    return call.result([_rows(call), call.number("n_targets")])


@rule(ml="SVMRegressor", disputable=True)
def _support_vector_regressor(call: Call) -> Tensor:
    return call.result([_rows(call), 1])


@rule(ml="FeatureVectorizer", disputable=True)
def _feature_vectorizer(call: Call) -> Tensor:
    return call.result([call.shape()[0] if len(call.shape()) > 1 else 1, sum(call.attribute("inputdimensions"))])


@rule(ml="ArrayFeatureExtractor", disputable=True)
def _feature_extractor(call: Call) -> Tensor:
    """onnxruntime gives a row for a vector."""
    *leading, _ = call.shape()
    return call.result([*(leading or [1]), ex.product(call.shape(1))], dtype=call.input(0).dtype)


@rule(ml="OneHotEncoder")
def _one_hot_encoder(call: Call) -> Tensor:
    return call.result([*call.shape(), _count(call, "cats_int64s", "cats_strings")])


@rule(ml="DictVectorizer")
def _dict_vectorizer(call: Call) -> Tensor:
    return call.result([1, _count(call, "string_vocabulary", "int64_vocabulary")])


@rule(ml="CastMap")
def _cast_map(call: Call) -> Tensor:
    return call.result([1, call.number("max_map", 1) if call.attribute("map_form") == "SPARSE" else None])
