Collections:
- Name: Default classifier
  README: configs/classify/README.md
Models:
- Name: classify_dinov2-s_mini-imagenet
  In Collection: Default classifier
  Config: configs/classify/classify_dinov2-s_mini-imagenet.py
  Results:
  - Task: Few-Shot Image Classification
    Dataset: miniImageNet (the first 50 images of each test class)
    Metrics:
      5-way 1-shot accuracy: 89.8
      5-way 5-shot accuracy: 97.3
