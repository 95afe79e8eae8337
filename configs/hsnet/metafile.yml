Collections:
- Name: HSNet
  README: configs/hsnet/README.md
  Paper:
    Title: Hypercorrelation Squeeze for Few-Shot Segmentation
Models: []
