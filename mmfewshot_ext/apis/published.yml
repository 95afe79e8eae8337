# Scores from papers, for `cross-validate --published`. Each list is 1-shot, then 5-shot.
# Segmentation scores are mIoU over all folds, on ResNet-50 unless the name says otherwise.
# Classification scores are accuracies. A source is where we read a score: it may quote another.
#
# Yang et al. 2023: "MIANet: Aggregating Unbiased Instance and General Information for Few-Shot
#   Semantic Segmentation"
# Peng et al. 2023: "Hierarchical Dense Correlation Distillation for Few-Shot Segmentation"
# Tong et al. 2025: "Self-Disentanglement and Re-Composition for Cross-Domain Few-Shot Segmentation"
# Finn et al. 2017: "Model-Agnostic Meta-Learning for Fast Adaptation of Deep Networks"
# Snell et al. 2017: "Prototypical Networks for Few-shot Learning"

- dataset: PASCAL-5i
  source: Yang et al. 2023, Table 1
  scores:
    PFENet: [60.8, 61.9]
    HSNet: [64.0, 69.5]
    NTRENet: [64.2, 65.7]
    BAM: [67.81, 70.91]
    MIANet: [68.72, 71.59]
- dataset: COCO-20i
  source: Yang et al. 2023, Table 2
  scores:
    HSNet: [39.2, 46.9]
    NTRENet: [39.3, 40.3]
    BAM: [46.23, 51.16]
    MIANet: [47.66, 51.65]
- dataset: COCO-20i
  source: Peng et al. 2023, abstract
  scores:
    HDMNet: [50.0, 56.0]

- dataset: Deepglobe
  source: Tong et al. 2025, Table 2
  scores:
    PANet: [36.55, 45.43]
    PFENet: [16.88, 18.01]
    HSNet: [29.65, 35.08]
    PATNet: [37.89, 42.97]
    SDRC on ViT-B: [43.15, 46.83]
- dataset: ISIC 2018 (3 classes)
  source: Tong et al. 2025, Table 2
  scores:
    PANet: [25.29, 33.99]
    PFENet: [23.50, 23.83]
    HSNet: [31.20, 35.10]
    PATNet: [41.16, 53.58]
    SDRC on ViT-B: [46.57, 55.02]
- dataset: Chest X-ray
  source: Tong et al. 2025, Table 2
  scores:
    PANet: [57.75, 69.31]
    PFENet: [27.22, 27.57]
    HSNet: [51.88, 54.36]
    PATNet: [66.61, 70.20]
    SDRC on ViT-B: [82.86, 84.79]
- dataset: FSS-1000
  source: Tong et al. 2025, Table 2
  scores:
    PANet: [69.15, 71.68]
    PFENet: [70.87, 70.52]
    HSNet: [77.53, 80.99]
    PATNet: [78.59, 81.23]
    SDRC on ViT-B: [80.31, 82.55]

- dataset: miniImageNet
  ways: 5
  source: Finn et al. 2017, Table 1
  scores:
    Matching Network: [43.56, 55.31]
    LSTM meta-learner: [43.44, 60.60]
    MAML: [48.70, 63.11]
- dataset: miniImageNet
  ways: 5
  source: Snell et al. 2017, Table 2
  scores:
    ProtoNet: [49.42, 68.20]
- dataset: miniImageNet
  ways: 5
  source: C-SAM's paper, from its stated margins over MAML
  scores:
    Relation Network: [50.44, 65.32]
    C-SAM: [51.87, 67.01]

- dataset: Omniglot
  ways: 5
  source: Finn et al. 2017, Table 1
  scores:
    MANN: [82.8, 94.9]
    Matching Network: [98.1, 98.9]
    MAML: [98.7, 99.9]
- dataset: Omniglot
  ways: 5
  source: Snell et al. 2017, Table 1
  scores:
    ProtoNet: [98.8, 99.7]
- dataset: Omniglot
  ways: 5
  source: C-SAM's paper
  scores:
    C-SAM: [99.63, null]
- dataset: Omniglot
  ways: 20
  source: Finn et al. 2017, Table 1
  scores:
    Matching Network: [93.8, 98.5]
    MAML: [95.8, 98.9]
- dataset: Omniglot
  ways: 20
  source: Snell et al. 2017, Table 1
  scores:
    ProtoNet: [96.0, 98.9]
