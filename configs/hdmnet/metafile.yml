Collections:
- Name: HDMNet
  README: configs/hdmnet/README.md
  Paper:
    Title: Hierarchical Dense Correlation Distillation for Few-Shot Segmentation
Models: []
