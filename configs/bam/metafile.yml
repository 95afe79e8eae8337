Collections:
- Name: BAM
  README: configs/bam/README.md
  Paper:
    Title: Learning What Not to Segment
Models:
- Name: bam_r18_pascal-5i-quick
  In Collection: BAM
  Config: configs/bam/bam_r18_pascal-5i-quick.py
  Results:
  - Task: Few-Shot Semantic Segmentation
    Dataset: PASCAL-5i fold 0 (311-image sample)
    Metrics:
      1-shot mIoU: 38.97
      5-shot mIoU: 38.99
