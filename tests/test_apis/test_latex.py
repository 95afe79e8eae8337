"""`table.tex`."""

from mmfewshot_ext.apis.latex import CHOSEN, DIFFERENCE, escape, latex_table
from mmfewshot_ext.evaluation.comparison import Difference

EXPECTED = r"""\begin{tabular}{lrrrr}
\toprule
Model          & Shots &  mIoU & $\Delta$ &       95\,\% CI \\
\midrule
bam            &     1 &  9.50 &          &                  \\
dbam$^\dagger$ &     1 & 10.00 &  $+0.50$ & $[-0.25, +1.25]$ \\
\midrule
bam            &     5 & 12.25 &          &                  \\
\bottomrule
\end{tabular}
\par\smallskip
{\footnotesize
Dataset: R\&D.
$\Delta$ is the difference from bam, on the same episodes.
$^\dagger$The checkpoint was chosen on the test classes.
Configs: bam\_r50\_parts, dbam\_r50\_parts.
\par}
"""


def test_cells_hold_names_and_numbers_and_the_notes_follow():
    first = {"Config": "bam_r50_parts", "Dataset": "R&D", "Shots": 1, "mIoU": 9.5}
    second = first | {"Config": "dbam_r50_parts", "mIoU": 10.0, "Against": "bam_r50_parts"}
    second |= {DIFFERENCE: Difference(0.5, (-0.25, 1.25)), CHOSEN: "yes"}
    table = latex_table(list(second), [first, second, first | {"Shots": 5, "mIoU": 12.25}])
    assert table.split() == EXPECTED.split()


def test_names_stay_text():
    assert escape("[a]\n\\input{b}--50%") == r"{[}a] \textbackslash{}input\{b\}-{}-50\%"
