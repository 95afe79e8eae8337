"""Few-shot segmentation and classification for OpenMMLab.

Nothing heavy is imported here, so that the command line answers ``--help`` at once.
"""

__version__ = "0.2.0"
