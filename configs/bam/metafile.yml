Collections:
- Name: BAM
  README: configs/bam/README.md
  Paper:
    Title: Learning What Not to Segment
Models:
- Name: bam_dinov2-s_pascal-5i
  In Collection: BAM
  Config: configs/bam/bam_dinov2-s_pascal-5i.py
  Results:
  - Task: Few-Shot Semantic Segmentation
    Dataset: PASCAL-5i, four folds and three seeds (311-image sample)
    Metrics:
      1-shot mIoU: 73.94
