Collections:
- Name: DINOv2
  README: configs/dinov2/README.md
  Paper:
    Title: 'DINOv2: Learning Robust Visual Features without Supervision'
Models:
- Name: dinov2-s_pascal-5i
  In Collection: DINOv2
  Config: configs/dinov2/dinov2-s_pascal-5i.py
  Results:
  - Task: Few-Shot Semantic Segmentation
    Dataset: PASCAL-5i (324-image sample)
    Metrics:
      1-shot mIoU: 72.0
      5-shot mIoU: 78.4
- Name: dinov2-s_mini-imagenet
  In Collection: DINOv2
  Config: configs/dinov2/dinov2-s_mini-imagenet.py
  Results:
  - Task: Few-Shot Image Classification
    Dataset: miniImageNet
    Metrics:
      5-way 1-shot accuracy: 89.92
      5-way 5-shot accuracy: 97.33
