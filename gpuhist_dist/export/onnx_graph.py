"""A model as an ONNX graph: named columns, then codes, trees, the link and class labels."""

import itertools
import math
import unicodedata
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from gpuhist_dist.data.convert.categories import tidy
from gpuhist_dist.errors import GPUHistWarning, ModelError
from gpuhist_dist.export.onnx_trees import tree_attributes
from gpuhist_dist.extras import import_extra
from gpuhist_dist.model import attributes
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.objectives import links, objective_for
from gpuhist_dist.version import __version__

# Those of ONNX 1.11, so that older serving systems load the file.
OPSETS, IR_VERSION = {"": 16, "ai.onnx.ml": 3}, 8
ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")
MAX_CODE = 2**24
PADDINGS = (" {}", "{} ", " {} ")  # as in a CSV file that has spaces around its commas
# onnxruntime's Python interface calls `str` on each cell of text.
GAPS_AS_TEXT = {"None": "None", "nan": "NaN", "<NA>": "pd.NA"}


class OnnxGraph:
    """Operators are added in order. An argument is a tensor's name, or else a constant."""

    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "onnx", "export to ONNX")
        self._helper = self.onnx.helper
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._taken: set[str] = set()
        self._numbers = itertools.count()

    def input(self, name: str, dtype: Any, width: int) -> str:
        self._taken.add(name)
        self._inputs.append(self._tensor(name, dtype, (width,)))
        return name

    def add(self, operator: str, *arguments: Any, n_results: int = 1, **settings: Any) -> str:
        inputs = [each if isinstance(each, str) else self._constant(each) for each in arguments]
        results = [self._unique(f"{operator}_{next(self._numbers)}") for _ in range(n_results)]
        domain = "ai.onnx.ml" if operator in ML_OPERATORS else ""
        node = self._helper.make_node(operator, inputs, results, domain=domain, **settings)
        self._nodes.append(node)
        return results[0]

    def cast(self, tensor: str, dtype: Any) -> str:
        return self.add("Cast", tensor, to=self._helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def output(self, name: str, tensor: str, dtype: Any, row_shape: tuple[int, ...]) -> None:
        name = self._unique(name)
        shaped = self.add("Reshape", tensor, np.array([-1, *row_shape]))
        self._nodes.append(self._helper.make_node("Identity", [shaped], [name]))
        self._outputs.append(self._tensor(name, dtype, row_shape))

    def to_bytes(self) -> bytes:
        helper = self._helper
        graph = helper.make_graph(
            self._nodes, "gpuhist_dist", self._inputs, self._outputs, self._constants
        )
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="gpuhist_dist",
            producer_version=__version__,
        ).SerializeToString()

    def _tensor(self, name: str, dtype: Any, row_shape: tuple[int, ...]) -> Any:
        kind = self._helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self._helper.make_tensor_value_info(name, kind, ["rows", *row_shape])

    def _constant(self, value: Any) -> str:
        name = self._unique(f"constant_{next(self._numbers)}")
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self._constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def _unique(self, name: str) -> str:
        """The columns keep their names, so any other tensor gives way."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def to_onnx(ensemble: Ensemble, category_names: bool) -> bytes:
    """With the rounds up to the best, if early stopping chose one."""
    graph = OnnxGraph()
    schema = ensemble.schema if category_names else replace(ensemble.schema, categories={})
    objective = objective_for(ensemble.objective, ensemble.objective_params)
    span, width = ensemble.tree_span(0, ensemble.n_best_rounds), ensemble.n_outputs
    intercepts = objective.base_margins(ensemble.base_score).tolist()
    margins = graph.add(
        "TreeEnsembleRegressor",
        _features(graph, schema, attributes.data_settings(ensemble).get("missing")),
        n_targets=width,
        **tree_attributes(intercepts, ensemble.weighted_trees(span), ensemble.tree_outputs[span]),
    )
    values = _linked(graph, objective.link, margins, width)
    row_shape = (width,) if width > 1 else ()
    if ensemble.objective == "multi:softmax":
        best = graph.cast(graph.add("ArgMax", margins, axis=1), np.float32)
        graph.output("prediction", best, np.float32, ())
    else:
        graph.output("prediction", values, np.float32, row_shape)
    if attributes.is_classifier(ensemble) and attributes.estimator_type(ensemble) != "regressor":
        _add_classes(graph, ensemble, values)
    return graph.to_bytes()


def _features(graph: OnnxGraph, schema: Schema, missing: float | None) -> str:
    """The matrix that the trees read: float32, with codes for categories and NaN for missing."""
    if schema.names is None and not schema.categories:
        matrix = graph.input("input", np.float32, schema.n_features)
        return _numbers(graph, matrix, missing, schema, range(schema.n_features))
    names = schema.names or [f"f{feature}" for feature in range(schema.n_features)]
    if "" in names:
        raise ModelError(
            f"column {names.index('')} has an empty name, which an input of ONNX cannot have; "
            "set feature_names first"
        )
    for feature, name in enumerate(names):
        known = schema.categories.get(feature)
        text = bool(known) and isinstance(known[0], str)  # type: ignore[index]
        graph.input(name, np.float32 if known is None else object if text else np.int64, 1)
    columns = [
        _codes(graph, name, schema.categories[feature])
        if feature in schema.categories
        else _numbers(graph, name, missing, schema, range(feature, feature + 1))
        for feature, name in enumerate(names)
    ]
    return graph.add("Concat", *columns, axis=1)


def _numbers(
    graph: OnnxGraph, cells: str, missing: float | None, schema: Schema, features: range
) -> str:
    if missing is not None:
        cells = graph.add("Where", graph.add("Equal", cells, missing), math.nan, cells)
    if any(are_codes := [schema.is_categorical(feature) for feature in features]):
        # A code past the limit is in no set, like a negative one. Infinity would pass every test.
        limits = np.where(are_codes, MAX_CODE, np.nan).astype(np.float32)
        cells = graph.add("Where", graph.add("GreaterOrEqual", cells, limits), -1.0, cells)
    return cells


def _warn_of_gaps_as_text(column: str, codes: dict[str, float]) -> None:
    if name := next((name for name in GAPS_AS_TEXT if name in codes), None):
        text = (
            f"column {column!r} has the category {name!r}, which is also what onnxruntime makes "
            f"of {GAPS_AS_TEXT[name]}; give it a missing value as a name that training did not see"
        )
        warnings.warn(text, GPUHistWarning, stacklevel=1)


def _codes(graph: OnnxGraph, cells: str, names: Any) -> str:
    codes = {name: float(code) for code, name in enumerate(names)}
    if names and isinstance(names[0], str):
        # Our own look-up ignores padding and the form of accents. ONNX can only list spellings.
        tidied = {tidy(name): code for name, code in codes.items()}
        decomposed = {unicodedata.normalize("NFD", name): code for name, code in tidied.items()}
        padded = {pad.format(name): code for name, code in tidied.items() for pad in PADDINGS}
        codes = padded | decomposed | tidied | codes
        _warn_of_gaps_as_text(cells, codes)
        keys: dict[str, Any] = {"keys_strings": list(codes)}
    else:
        codes = codes or {0: math.nan}
        keys = {"keys_int64s": [name - 2**64 if name >= 2**63 else name for name in codes]}
    values = list(codes.values())
    return graph.add("LabelEncoder", cells, values_floats=values, default_float=math.nan, **keys)


def _linked(graph: OnnxGraph, link: links.Link, margins: str, width: int) -> str:
    match link:
        case links.Logit():
            return _sigmoid(graph, margins)
        case links.Log():
            return graph.add("Exp", margins)
        case links.UnitStep():
            return graph.cast(graph.add("Greater", margins, 0.0), np.float32)
        case links.Softmax():
            return graph.add("Softmax", margins, axis=1)
        case links.Sorted():
            return graph.add("TopK", margins, np.array([width]), n_results=2, axis=1, largest=0)
        case links.CumulativeSoftplus():
            gaps = graph.add("Add", graph.add("Softplus", margins), links.SMALL)
            first = np.arange(width) == 0
            return graph.add("CumSum", graph.add("Where", first, margins, gaps), np.array(1))
    assert link is links.IDENTITY
    return margins


def _sigmoid(graph: OnnxGraph, margins: str) -> str:
    """onnxruntime's own Sigmoid is an approximation that loses small probabilities."""
    odds_against = graph.add("Exp", graph.add("Neg", margins))
    return graph.add("Reciprocal", graph.add("Add", odds_against, 1.0))


def _add_classes(graph: OnnxGraph, ensemble: Ensemble, values: str) -> None:
    """The outputs that a classifier's `predict` and `predict_proba` give."""
    width, raw = ensemble.n_outputs, ensemble.objective == "binary:logitraw"
    if ensemble.objective.startswith("multi:"):
        codes, label_shape = graph.add("ArgMax", values, axis=1), tuple[int, ...]()
    else:
        codes = graph.cast(graph.add("Greater", values, 0.0 if raw else 0.5), np.int64)
        label_shape = (width,) if width > 1 else ()
    probabilities = _sigmoid(graph, values) if raw else values
    if width == 1:
        others = graph.add("Sub", 1.0, probabilities)
        probabilities = graph.add("Concat", others, probabilities, axis=1)
    labels = np.array(attributes.classes(ensemble) or range(max(ensemble.num_class, 2)))
    labels = labels.astype(object) if labels.dtype.kind == "U" else labels
    graph.output("label", graph.add("Gather", labels, codes), labels.dtype, label_shape)
    graph.output("probabilities", probabilities, np.float32, (max(width, 2),))
