Collections:
- Name: PFENet
  README: configs/pfenet/README.md
  Paper:
    Title: Prior Guided Feature Enrichment Network for Few-Shot Segmentation
Models: []
