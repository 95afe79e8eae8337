Collections:
- Name: C-SAM
  README: configs/csam/README.md
  Paper:
    Title: Channel-spatial attention network for fewshot classification
Models:
- Name: csam_conv4_omniglot
  In Collection: C-SAM
  Config: configs/csam/csam_conv4_omniglot.py
  Weights: configs/csam/csam_conv4_omniglot.pth
  Results:
  - Task: Few-Shot Image Classification
    Dataset: Omniglot
    Metrics:
      5-way 1-shot accuracy: 98.68
      5-way 5-shot accuracy: 99.56
- Name: csam_conv4_omniglot-20way
  In Collection: C-SAM
  Config: configs/csam/csam_conv4_omniglot-20way.py
  Weights: configs/csam/csam_conv4_omniglot.pth
  Results:
  - Task: Few-Shot Image Classification
    Dataset: Omniglot
    Metrics:
      20-way 1-shot accuracy: 95.76
      20-way 5-shot accuracy: 98.81
- Name: csam_conv4_mini-imagenet
  In Collection: C-SAM
  Config: configs/csam/csam_conv4_mini-imagenet.py
  Weights: configs/csam/csam_conv4_mini-imagenet.pth
  Results:
  - Task: Few-Shot Image Classification
    Dataset: miniImageNet
    Metrics:
      5-way 1-shot accuracy: 50.92
      5-way 5-shot accuracy: 66.80
- Name: csam_conv4_mini-imagenet-to-cub
  In Collection: C-SAM
  Config: configs/csam/csam_conv4_mini-imagenet-to-cub.py
  Weights: configs/csam/csam_conv4_mini-imagenet.pth
- Name: csam_conv4_mini-imagenet-to-dtd
  In Collection: C-SAM
  Config: configs/csam/csam_conv4_mini-imagenet-to-dtd.py
  Weights: configs/csam/csam_conv4_mini-imagenet.pth
- Name: csam_conv4_mini-imagenet-to-omniglot
  In Collection: C-SAM
  Config: configs/csam/csam_conv4_mini-imagenet-to-omniglot.py
  Weights: configs/csam/csam_conv4_mini-imagenet.pth
  Results:
  - Task: Few-Shot Image Classification
    Dataset: Omniglot
    Metrics:
      5-way 1-shot accuracy: 45.52
      5-way 5-shot accuracy: 54.70
- Name: csam_conv4_mini-imagenet-to-stanford-cars
  In Collection: C-SAM
  Config: configs/csam/csam_conv4_mini-imagenet-to-stanford-cars.py
  Weights: configs/csam/csam_conv4_mini-imagenet.pth
- Name: csam_conv4_mini-imagenet-to-stanford-dogs
  In Collection: C-SAM
  Config: configs/csam/csam_conv4_mini-imagenet-to-stanford-dogs.py
  Weights: configs/csam/csam_conv4_mini-imagenet.pth
- Name: csam_conv4_mini-imagenet-quick
  In Collection: C-SAM
  Config: configs/csam/csam_conv4_mini-imagenet-quick.py
  Results:
  - Task: Few-Shot Image Classification
    Dataset: miniImageNet
    Metrics:
      5-way 1-shot accuracy: 40.58
      5-way 5-shot accuracy: 51.12
