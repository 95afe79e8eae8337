Collections:
- Name: DBAM
  README: configs/dbam/README.md
  Paper:
    Title: Distilling base-and-meta network with contrastive learning for few-shot semantic segmentation
Models:
- Name: dbam_dinov2-s_pascal-5i
  In Collection: DBAM
  Config: configs/dbam/dbam_dinov2-s_pascal-5i.py
  Weights: configs/dbam/dbam_dinov2-s_pascal-5i_fold{fold}.pth
  Results:
  - Task: Few-Shot Semantic Segmentation
    Dataset: PASCAL-5i, four folds (311-image sample)
    Metrics:
      1-shot mIoU: 73.85
      5-shot mIoU: 80.90
- Name: dbam_r18_pascal-5i-quick
  In Collection: DBAM
  Config: configs/dbam/dbam_r18_pascal-5i-quick.py
  Results:
  - Task: Few-Shot Semantic Segmentation
    Dataset: PASCAL-5i fold 0 (311-image sample)
    Metrics:
      1-shot mIoU: 37.63
      5-shot mIoU: 37.46
