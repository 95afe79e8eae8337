"""Write the two reference pages from the parsers and the docstrings: `make reference`."""

import argparse
import inspect
import textwrap
from pathlib import Path

from mmfewshot_ext import apis, cli, errors, evaluation, models, structures
from mmfewshot_ext.apis.inferencer import FewShotInferencer
from mmfewshot_ext.datasets import readers
from mmfewshot_ext.labelling.classify.job import ClassifyOptions
from mmfewshot_ext.labelling.job import Options
from mmfewshot_ext.labelling.segment.job import SegmentOptions
from mmfewshot_ext.labelling.segment.result import Segmentation

NOTICE = "`make reference` writes this page from the {}, so change those and not this page.\n"
SECTIONS = {
    "Labelling images": (
        "mmfewshot_ext.apis",
        [
            FewShotInferencer,
            *(getattr(apis, name) for name in apis.__all__),
            Segmentation,
            Options,
            SegmentOptions,
            ClassifyOptions,
        ],
    ),
    "Errors": ("mmfewshot_ext.errors", [errors.FewShotError]),
    "Writing a model": (
        "mmfewshot_ext.models",
        [
            models.FewShotModel,
            models.segmentors.FewShotSegmentor,
            models.segmentors.FrozenBackboneSegmentor,
            models.classifiers.FewShotClassifier,
            models.priors.Prior,
        ],
    ),
    "Writing a loss": ("mmfewshot_ext.structures", [structures.TrainingStep]),
    "Writing a reader": ("mmfewshot_ext.datasets.readers", [readers.ClsReader, readers.SegReader]),
    "Writing a metric": ("mmfewshot_ext.evaluation", [evaluation.EpisodeMetric]),
}


def sub_commands(parser):
    """The parsers of the commands that have no commands under them."""
    groups = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    if not groups:
        yield parser
    for group in groups:
        for command in group.choices.values():
            yield from sub_commands(command)


def argument_row(action):
    value = action.metavar or action.dest.upper()
    value = "{" + ",".join(map(str, action.choices)) + "}" if action.choices else value
    value = {0: "", "?": f"[{value}]", "*": f"[{value}…]", "+": f"{value}…"}.get(
        action.nargs, value
    )
    spelling = f"{', '.join(action.option_strings)} {value}".strip()
    meaning = (action.help or "").replace("%%", "%").replace("|", "\\|")
    if action.default not in (None, False, {}, argparse.SUPPRESS) and "default" not in meaning:
        default = action.default if isinstance(action.default, list) else [action.default]
        meaning += f" (default: {' '.join(map(str, default))})"
    return f"| `{spelling.replace('|', ' or ')}` | {meaning.strip()} |"


def commands_page():
    lines = ["# Commands\n", NOTICE.format("commands' parsers")]
    for parser in sub_commands(cli.make_parser()):
        lines += [
            f"## {parser.prog}\n",
            *filter(None, [parser.description and f"{parser.description.strip()}\n"]),
        ]
        shown = [a for a in parser._actions if a.help != argparse.SUPPRESS and a.dest != "help"]
        lines += ["| Argument | Meaning |", "|---|---|", *map(argument_row, shown), ""]
    return "\n".join(lines)


def documented(name, function, text):
    """A call without its annotations, and its docstring."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    call = textwrap.fill(f"{name}{inspect.Signature(parameters)}", 100, subsequent_indent="    ")
    text = inspect.cleandoc(text).replace("``", "`")
    for role in (":meth:", ":class:", ":func:", ":attr:", "::"):
        text = text.replace(role, "")
    return f"```text\n{call}\n\n{textwrap.indent(text, '    ')}\n```\n"


def python_page():
    lines = ["# Python API\n", NOTICE.format("docstrings")]
    for title, (package, classes) in SECTIONS.items():
        lines += [f"## {title}\n", f"These are in `{package}` and its modules.\n"]
        for cls in classes:
            own_constructor = cls.__init__ if inspect.isfunction(cls.__init__) else lambda: None
            lines += [
                f"### {cls.__name__}\n",
                documented(cls.__name__, own_constructor, cls.__doc__),
            ]
            for name, member in vars(cls).items():
                function = getattr(cls, name)
                is_public = not name.startswith("_") or name == "__call__"
                if is_public and inspect.isroutine(function) and member.__doc__:
                    lines.append(documented(f"{cls.__name__}.{name}", function, function.__doc__))
    return "\n".join(lines)


PAGES = {"commands.md": commands_page, "python-api.md": python_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        Path(__file__).with_name(file).write_text(page(), "utf-8")
