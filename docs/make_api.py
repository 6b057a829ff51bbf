"""Write api.md from the package's signatures and docstrings: python docs/make_api.py"""

import dataclasses
import inspect
from functools import cached_property
from pathlib import Path

import nbkernels
import nbkernels.testing

HEAD = """# API

Every public name of `nbkernels` and `nbkernels.testing`. `help(name)` has the details. The
[solvers for compiled code](embedding.md#the-cores) and the [scikit-learn estimators](sklearn.md)
have their own pages.
`python docs/make_api.py` generates this page.
"""
# Each section's title, and the folders of the package whose names it lists.
SECTIONS = {
    "[Kernels](kernels.md)": ["kernels"],
    "[Losses](svm.md#losses)": ["losses"],
    "[Gram matrices and linear algebra](gram.md)": ["_inputs", "pairwise", "linalg"],
    "[Structured matrices](structure.md)": ["structured"],
    "[Solvers](choosing.md)": ["solvers"],
    "[Gaussian processes](gaussian-processes.md)": ["gp"],
    "[Models and reports](models.md)": ["models", "_iteration"],
    "[Feature maps](features.md)": ["features"],
    "[Raw tables](tables.md)": ["tables"],
    "[Automatic fitting and tuning](choosing.md#letting-fit-choose)": ["tuning"],
    "[Dimensionality reduction](other-methods.md#dimensionality-reduction)": ["reduction"],
    "[Nearest neighbours](other-methods.md#nearest-neighbours)": ["neighbors"],
    "[Clustering](other-methods.md#clustering)": ["cluster"],
    "[Statistical tests](other-methods.md#statistical-tests)": ["stats"],
    "[Saving and loading](models.md#saving-and-loading)": ["storage"],
    "[Compiling ahead of time](embedding.md#the-disk-cache)": ["warm_up"],
    "Checks, in `nbkernels.testing`": ["testing"],
}
FOR_SOLVERS = {"multiply", "has_fast_product", "dense", "method_name"}  # Methods of `Operator`.
MADE_BY_USERS = nbkernels.Kernel, nbkernels.Loss, nbkernels.Operator, nbkernels.Precomputed


def call_of(name, function):
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = str(inspect.Signature(parameters)).replace(repr(nbkernels.RBF), "RBF")
    return f"`{name}{text}`"


def summary(thing):
    sentence = " ".join(inspect.getdoc(thing).split("\n\n")[0].split())
    if sentence.endswith((" is", ",")):  # A formula in cases follows.
        sentence = inspect.getmodule(thing).__doc__
    parts = sentence.removeprefix("Definition: ").replace("|", "\\|").split("`")
    return "`".join(part if k % 2 else part.replace("*", "\\*") for k, part in enumerate(parts))


def members(cls):
    is_record = dataclasses.is_dataclass(cls)
    fields = [f.name for f in dataclasses.fields(cls)] if is_record else getattr(cls, "_fields", [])
    methods = [
        call_of(name, member) if callable(member) else f"`{name}`"
        for name, member in inspect.getmembers(cls)
        if not name.startswith("_")
        and name not in FOR_SOLVERS
        and (inspect.isfunction(member) or isinstance(member, property | cached_property))
    ]
    return ", ".join([f"`{name}`" for name in fields if name[0] != "_"] + methods)


def row(name, thing):
    is_base = inspect.isabstract(thing) or thing is nbkernels.Operator
    if inspect.isfunction(thing) or (issubclass(thing, MADE_BY_USERS) and not is_base):
        return f"| {call_of(name, thing)} | {summary(thing)} |"
    return f"| `{name}` | {members(thing) or summary(thing)} |"


def page():
    modules = nbkernels, nbkernels.testing
    public = {name: getattr(m, name) for m in modules for name in m.__all__ if name[0] != "_"}
    lines = [HEAD]
    for title, packages in SECTIONS.items():
        names = [name for name in public if public[name].__module__.split(".")[1] in packages]
        names.sort(key=lambda name: (inspect.isclass(public[name]), name.lower()))
        lines += [f"## {title}\n", "| Name | What it does, or has |", "|---|---|"]
        lines += [*(row(name, public[name]) for name in names), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
