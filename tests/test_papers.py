"""docs/papers.md: its commands are valid, and its configs are the papers' variants."""

import re
import shlex

import pytest
from support import ROOT

from mmfewshot_ext import cli
from mmfewshot_ext.engine.config.catalog import load_config, shipped_configs

PAGE = (ROOT / "docs" / "papers.md").read_text("utf-8")
DATASETS = ["mini-imagenet", "omniglot", "cub", "dtd", "stanford-dogs", "stanford-cars"]


def expanded(word):
    """What a shell makes of a word with braces, such as `{a,b}_c`."""
    braces = re.search(r"\{(.*?)\}", word)
    if not braces:
        return [word]
    words = []
    for choice in braces[1].split(","):
        words += expanded(word.replace(braces[0], choice, 1))
    return words


def commands():
    lines = re.findall(r"^mmfewshot-ext (.*)", PAGE.replace("\\\n", ""), re.MULTILINE)
    return [[each for word in shlex.split(line) for each in expanded(word)] for line in lines]


@pytest.mark.parametrize(("paper", "tables", "figures"), [("DBAM", 4, 6), ("C-SAM", 6, 9)])
def test_each_table_and_figure_has_a_command_or_is_a_diagram(paper, tables, figures):
    chapter = PAGE.split(f"\n## {paper}\n")[1].split("\n## ")[0]
    found = {"Table": [], "Fig.": []}
    for section in chapter.split("\n### ")[1:]:
        heading = section.splitlines()[0]
        assert section.count("\nmmfewshot-ext ") == (0 if "diagrams" in heading else 1), heading
        for kind, first, last in re.findall(r"(Table|Fig\.) (\d)(?: to (\d))?", heading):
            found[kind] += range(int(first), int(last or first) + 1)
    assert sorted(found["Table"]) == list(range(1, tables + 1))
    assert sorted(found["Fig."]) == list(range(1, figures + 1))


def test_the_commands_parse_and_name_shipped_configs():
    named = set()
    for words in commands():
        args = cli.make_parser().parse_args(words)
        named.update(args.configs if words[0] == "cross-validate" else [args.config])
        if getattr(args, "beside", None):
            named.add(args.beside[0])
    assert {"bam-psi-b0_r50_pascal-5i", "csam-sab-only_conv4_dtd"} <= named
    assert named - set(shipped_configs()) == set()


@pytest.mark.parametrize(("block", "channels"), [(0, 64), (1, 256), (3, 1024)])
def test_fig_6_changes_only_the_block_of_bam(block, channels):
    options = {"model.psi_index": block, "model.ensemble.in_channels": channels}
    expected = load_config("bam_r50_pascal-5i", options).to_dict()
    assert load_config(f"bam-psi-b{block}_r50_pascal-5i").to_dict() == expected


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize(("kept", "dropped"), [("cab", "spatial"), ("sab", "channel")])
def test_fig_9_drops_one_branch_everywhere(dataset, kept, dropped):
    options = {
        f"model.backbone.attention.{dropped}_attention": False,
        f"model.head.attention.{dropped}_attention": False,
    }
    expected = load_config(f"csam_conv4_{dataset}", options).to_dict()
    variant = load_config(f"csam-{kept}-only_conv4_{dataset}").to_dict()
    del variant["_attention"]
    assert variant == expected
